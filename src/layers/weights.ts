/** Turns the caller's arrays, or a seed, into descriptions of stored weights. */

import { SPLITS } from '../formats/origin.js';
import type { StoredLinear, StoredMatrix, StoredProjections } from '../formats/stored.js';
import { splitFused, transposed } from '../formats/views.js';
import { checkChoice, checkFloats, checkKeys, checkTensor, describe, required } from './check.js';
import { fillUniform, subSeed } from './random.js';
import type { FusedWeights, Tensor, Weights } from './types.js';

export const LAYOUTS = ['out-in', 'in-out'] as const;
export type MatrixLayout = (typeof LAYOUTS)[number];

const floatsIn = (bytes: Uint8Array): Float32Array =>
  new Float32Array(bytes.buffer, bytes.byteOffset, bytes.length / 4);

export function givenLinear(
  name: string,
  tensor: Tensor | undefined,
  biasName: string,
  bias: unknown,
  layout?: MatrixLayout,
): StoredLinear {
  const { data, dims } = checkTensor(name, tensor);
  if (dims.length !== 2 || dims.includes(0))
    throw new RangeError(`${name}.dims must be two sizes above 0, got ${describe(dims)}`);
  const [rows, columns] = dims;
  const matrix: StoredMatrix = {
    type: 'f32',
    rows,
    columns,
    read(first, count, into) {
      // The caller may have transferred it since.
      checkFloats(`${name}.data`, data, rows * columns);
      floatsIn(into).set(data.subarray(first * columns, (first + count) * columns));
    },
  };
  const weight = layout === 'in-out' ? transposed(matrix) : matrix;
  if (bias === undefined) return { weight };
  checkFloats(biasName, bias, weight.rows);
  return { weight, bias: new Float32Array(bias) };
}

export function givenProjections(
  name: string,
  weights: Weights | FusedWeights,
  layout?: MatrixLayout,
): StoredProjections {
  const fused = typeof weights === 'object' && weights !== null && 'gateUp' in weights;
  checkKeys(
    name,
    weights,
    fused
      ? ['gateUp', 'down', 'gateUpBias', 'downBias', 'split']
      : ['gate', 'up', 'down', 'gateBias', 'upBias', 'downBias'],
  );
  const all = weights as Partial<Weights & FusedWeights>;
  const linear = (part: 'gate' | 'up' | 'down' | 'gateUp'): StoredLinear =>
    givenLinear(`${name}.${part}`, all[part], `${name}.${part}Bias`, all[`${part}Bias`], layout);

  if (!fused) {
    const hasGate = all.gate !== undefined || all.gateBias !== undefined;
    return { gate: hasGate ? linear('gate') : undefined, up: linear('up'), down: linear('down') };
  }
  checkChoice(`${name}.split`, required(weights.split), SPLITS);
  const gateUp = linear('gateUp');
  if (gateUp.weight.rows % 2)
    throw new RangeError(`${name}.gateUp must have an even number of outputs, got ${gateUp.weight.rows}`);
  return { ...splitFused(gateUp, weights.split), down: linear('down') };
}

/** As PyTorch's nn.Linear starts: weights and biases uniform within ±1/√inputs. */
export function seededLinear(seed: number, rows: number, columns: number, withBias: boolean): StoredLinear {
  const bound = 1 / Math.sqrt(columns);
  const read = (first: number, _: number, into: Uint8Array): void => {
    fillUniform(floatsIn(into), seed, bound, first * columns);
  };
  const bias = withBias ? fillUniform(new Float32Array(rows), subSeed(seed, 0), bound) : undefined;
  return { weight: { type: 'f32', rows, columns, read }, bias };
}
