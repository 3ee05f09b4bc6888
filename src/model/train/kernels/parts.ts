/** Norms, linear maps and softmax, with their gradients. */

import type { Vector } from '../../../compiler/ir.js';
import { decay } from '../../../math/functions.js';
import { EPSILON, type Layout, type Normed } from '../layout.js';
import { columnsOf, everyColumn, everyRow, gradientOf, type Matrix, transposed } from '../matrix.js';
import type { Algebra } from './algebra.js';

/** Returns stream / √(mean(stream²) + ε) ⊙ gain. */
export function normalize(a: Algebra, { work }: Layout, gain: Matrix, { unit, scale }: Normed): Matrix {
  const { k } = a;
  const inverseRoot = (squares: Vector): Vector => k.div(1, k.unary('sqrt', k.fma(squares, 1 / unit.rows, EPSILON)));
  a.fold(scale, [work.stream], 0, (sum, x) => k.fma(x, x, sum), inverseRoot);
  a.map([unit, work.normalized], [work.stream, everyRow(scale), everyColumn(gain)], (x, s, g) => {
    const scaled = k.mul(x, s);
    return [scaled, k.mul(scaled, g)];
  });
  return work.normalized;
}

/** For y = weights·x: adds to the weights' gradient, and writes that of x. */
export function linearBackward(a: Algebra, weights: Matrix, x: Matrix, dy: Matrix, dx: Matrix): void {
  a.multiply(gradientOf(weights), dy, transposed(x), gradientOf(weights));
  a.multiply(dx, transposed(weights), dy);
}

/** For y = weights·normalize(stream): adds to the gradients of the weights, the gain and the stream. */
export function normalizedBackward(
  a: Algebra,
  { work, tables }: Layout,
  [gain, weights]: readonly Matrix[],
  { unit, scale }: Normed,
  dy: Matrix,
): void {
  const { k } = a;
  const { stream, normalized, gradient, perToken } = work;
  a.map([normalized], [unit, everyColumn(gain)], (u, g) => [k.mul(u, g)]);
  linearBackward(a, weights, normalized, dy, gradient);

  const perFeature = (sum: Vector): Vector => k.mul(sum, -1 / unit.rows);
  a.fold(perToken, [gradient, normalized], 0, (sum, d, x) => k.fma(d, x, sum), perFeature);
  const sources = [stream, gradient, unit, everyColumn(gain), everyRow(perToken), everyRow(scale)];
  a.map([stream], sources, (sum, d, u, g, along, s) => [k.fma(k.fma(u, along, k.mul(d, g)), s, sum)]);

  // A product with a row of ones sums along the tokens.
  const ones = everyColumn(columnsOf(tables.counting, 1, 1), unit.columns);
  a.map([gradient], [gradient, unit], (d, u) => [k.mul(d, u)]);
  a.multiply(gradientOf(gain), ones, transposed(gradient), gradientOf(gain));
}

/** Replaces each column by exp(factor·(x − peak)). `peaks` takes the peaks. */
export function exponentiate(a: Algebra, x: Matrix, peaks: Matrix, factor = 1): void {
  const { k } = a;
  a.fold(peaks, [x], -Infinity, (peak, value) => k.max(peak, value));
  a.map([x], [x, everyRow(peaks)], (value, peak) => [decay<Vector>(k, k.mul(k.sub(peak, value), factor))]);
}
