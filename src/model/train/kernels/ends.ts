/** From bytes to the residual stream, and from there to the loss. */

import { at } from '../../../compiler/builder.js';
import type { Address, Vector } from '../../../compiler/ir.js';
import { type Layout, VOCABULARY } from '../layout.js';
import { columnsOf, everyColumn, everyRow, gradientOf, type Matrix, rowsOf, transposed } from '../matrix.js';
import type { Algebra } from './algebra.js';
import { exponentiate, normalize, normalizedBackward } from './parts.js';

/** Visits each vector of each token's row in `work.spare`, and of its byte's row in `table`. */
function eachLookup(a: Algebra, layout: Layout, table: Matrix, body: (own: Address, found: Address) => void): void {
  const { k } = a;
  k.loop(layout.context, 1, (token) => {
    const byte = k.read(at(a.pointer(transposed(layout.bytes), token)), 4);
    const [own, found] = [a.pointer(layout.work.spare, token), a.pointer(table, byte)];
    for (let offset = 0; offset < 4 * layout.width; offset += k.vectorBytes) body(at(own, offset), at(found, offset));
  });
}

export function embed(a: Algebra, layout: Layout): void {
  const { k } = a;
  eachLookup(a, layout, layout.ends.embedding, (own, found) => k.store(own, k.load(found)));
  a.transpose(layout.work.stream, layout.work.spare);
}

export function embedBackward(a: Algebra, layout: Layout): void {
  const { k } = a;
  a.transpose(layout.work.spare, layout.work.stream);
  eachLookup(a, layout, gradientOf(layout.ends.embedding), (own, sum) => k.store(sum, k.add(k.load(sum), k.load(own))));
}

/** Scores each next byte, and replaces the stream by the gradient of the summed cross-entropy. */
export function score(a: Algebra, layout: Layout): void {
  const { k } = a;
  const { ends, work, tables, scores } = layout;
  const logits = rowsOf(work.wide, 0, VOCABULARY);
  const labels = [everyColumn(tables.counting), everyRow(columnsOf(layout.bytes, 1, layout.context))];
  const ifNext = (byte: Vector, next: Vector, then: Vector, otherwise: Vector): Vector =>
    k.ifLess(k.abs(k.sub(byte, k.unary('toFloat', next))), 0.5, then, otherwise);

  a.multiply(logits, ends.unembedding, normalize(a, layout, ends.finalNorm, work.finalInput));
  a.fold(scores.margin, [logits, ...labels], 0, (found, logit, byte, next) => ifNext(byte, next, logit, found));
  exponentiate(a, logits, work.perToken);
  a.map([scores.margin], [scores.margin, work.perToken], (logit, peak) => [k.sub(logit, peak)]);
  a.fold(scores.total, [logits], 0, k.add);

  a.map([logits], [logits, everyRow(scores.total), ...labels], (share, total, byte, next) => {
    const probability = k.div(share, total);
    return [ifNext(byte, next, k.sub(probability, 1), probability)];
  });
  a.map([work.stream], [], () => [k.vector(0)]);
  normalizedBackward(a, layout, [ends.finalNorm, ends.unembedding], work.finalInput, logits);
}
