/** Causal attention within one short sequence, with rotary positions, and its gradient. */

import { rotated } from '../../kernels/rotary.js';
import { HEAD_SIZE, type Layout, QUERY_BLOCK } from '../layout.js';
import { columnsOf, everyRow, type Matrix, rowsOf, split, transposed } from '../matrix.js';
import type { Algebra } from './algebra.js';
import { exponentiate, linearBackward, normalize, normalizedBackward } from './parts.js';

const SCALE = 1 / Math.sqrt(HEAD_SIZE);

/** In place. The gradient of a rotation is the rotation back. */
function rotate(a: Algebra, { tables }: Layout, head: Matrix, back = false): void {
  const { k } = a;
  const halves = back ? split(head, 2).reverse() : split(head, 2);
  a.map(halves, [...halves, ...split(tables.angles, 2)], (x, y, cos, sin) => rotated(k, x, y, cos, sin));
}

/** For a block's keys × queries: the columns that are its queries', and those that they can see. */
const viewsOf = ({ rows: keys }: Matrix) => ({
  own: (m: Matrix): Matrix => columnsOf(m, keys - QUERY_BLOCK, QUERY_BLOCK),
  seen: (m: Matrix): Matrix => columnsOf(m, 0, keys),
});

export function attend(a: Algebra, layout: Layout): void {
  const { k } = a;
  const { layer, kept, work, tables } = layout;
  a.multiply(kept.queryKeyValue, layer.queryKeyValue, normalize(a, layout, layer.attentionNorm, kept.attentionInput));
  a.eachBand(layout.heads, (headOf) => {
    const [query, key, value] = split(kept.queryKeyValue, 3).map(headOf);
    for (const head of [query, key]) rotate(a, layout, head);
    for (const shares of kept.attention.map(headOf)) {
      const { own, seen } = viewsOf(shares);
      const perQuery = own(work.perToken);
      a.multiply(
        shares,
        transposed(seen(key)),
        own(query),
        rowsOf(tables.mask, tables.mask.rows - shares.rows, shares.rows),
      );
      exponentiate(a, shares, perQuery, SCALE);
      a.fold(perQuery, [shares], 0, k.add, (total) => k.div(1, total));
      a.map([shares], [shares, everyRow(perQuery)], (share, inverse) => [k.mul(share, inverse)]);
      a.multiply(own(headOf(kept.mixed)), seen(value), shares);
    }
  });
  a.multiply(work.stream, layer.output, kept.mixed, work.stream);
}

export function attendBackward(a: Algebra, layout: Layout): void {
  const { k } = a;
  const { layer, kept, work } = layout;
  const gradients = rowsOf(work.wide, 0, kept.queryKeyValue.rows);
  linearBackward(a, layer.output, kept.mixed, work.stream, work.gradient);
  a.eachBand(layout.heads, (headOf) => {
    const [query, key, value] = split(kept.queryKeyValue, 3).map(headOf);
    const [dQuery, dKey, dValue] = split(gradients, 3).map(headOf);
    // The last block sees every key, so it starts the sums that the others add to.
    for (const [done, shares] of kept.attention.map(headOf).reverse().entries()) {
      const { own, seen } = viewsOf(shares);
      const addTo = (sums: Matrix, factors: Matrix, keysByQueries: Matrix): void =>
        a.multiply(seen(sums), factors, transposed(keysByQueries), done ? seen(sums) : undefined);
      const [dMixed, mean] = [own(headOf(work.gradient)), own(work.perToken)];
      const dScores = rowsOf(work.attention, 0, shares.rows);
      addTo(dValue, dMixed, shares);
      a.multiply(dScores, transposed(seen(value)), dMixed);
      a.fold(mean, [dScores, shares], 0, (sum, d, share) => k.fma(d, share, sum));
      a.map([dScores], [dScores, shares, everyRow(mean)], (d, share, m) => [k.mul(k.sub(d, m), k.mul(share, SCALE))]);
      a.multiply(own(dQuery), seen(key), dScores);
      addTo(dKey, own(query), dScores);
    }
    for (const head of [dQuery, dKey]) rotate(a, layout, head, true);
  });
  normalizedBackward(a, layout, [layer.attentionNorm, layer.queryKeyValue], kept.attentionInput, gradients);
}
