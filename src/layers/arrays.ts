/** Weights and their gradients as the arrays that users get. */

import { type Part, type Projections, partsOf, type StoredProjections } from '../formats/stored.js';
import type { OwnFloats, Weights } from './types.js';

export interface LinearArrays {
  readonly weight: Float32Array;
  readonly dims: number[];
  readonly bias?: Float32Array;
}

/** In the shape that users see. */
export function asWeights(arrays: Projections<LinearArrays>): Weights {
  const weights: Partial<Weights> = {};
  for (const [part, { weight, dims, bias }] of partsOf(arrays)) {
    weights[part] = { data: weight, dims };
    if (bias) weights[`${part}Bias`] = bias;
  }
  return weights as Weights;
}

/** Reads float32 matrices whole. */
export async function readWeights(
  stored: StoredProjections,
  newArray = (count: number): OwnFloats => new Float32Array(count),
): Promise<Weights<OwnFloats>> {
  const arrays: Partial<Record<Part, LinearArrays>> = {};
  for (const [part, { weight, bias }] of partsOf(stored)) {
    const { rows, columns } = weight;
    const data = newArray(rows * columns);
    // A quantised matrix can widen to more bytes than one view holds.
    const band = 32 * Math.ceil(2 ** 22 / columns);
    for (let first = 0; first < rows; first += band) {
      const count = Math.min(band, rows - first);
      await weight.read(first, count, new Uint8Array(data.buffer, 4 * first * columns, 4 * count * columns));
    }
    arrays[part] = { weight: data, dims: [rows, columns], bias };
  }
  return asWeights(arrays as Projections<LinearArrays>) as Weights<OwnFloats>;
}
