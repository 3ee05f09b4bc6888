/** A dense layer as a file. models/saved.ts reads it back. */

import { FLOAT_TYPES, type FloatType, holdsExactly, narrow } from '../../formats/narrow.js';
import type { Split, TensorNames } from '../../formats/origin.js';
import {
  type DenseSettings,
  type Part,
  partsOf,
  type StoredLinear,
  type StoredMatrix,
  type StoredProjections,
} from '../../formats/stored.js';
import { rowBytes, type TypeName } from '../../formats/types.js';
import { quote } from '../error.js';
import { layouts } from '../models/layouts.js';
import { sibling } from '../models/tensors.js';
import { CHUNK_VALUES, type OutputFile, type OutputTensor, safetensorsFile } from './writer.js';

export interface SerializeOptions {
  /** Default: each matrix as it is held, and a quantised one as 'f32', so that nothing is rounded. */
  dtype?: FloatType;
  /** Whole names for the matrices. Default: those that the layer was loaded with, or Llama's. */
  tensors?: TensorNames;
}

/** A projection, widened as it is read, and the type that the layer holds its matrix in. */
type HeldLinear = StoredLinear & { readonly type: TypeName };

/** A band is a multiple of this many rows. */
const BAND_ROWS = 32;

/** Rows of `width` bytes, from each in turn. */
function interleave(even: Uint8Array, odd: Uint8Array, width: number): Uint8Array {
  const both = new Uint8Array(2 * even.length);
  for (let at = 0; at < even.length; at += width) {
    both.set(even.subarray(at, at + width), 2 * at);
    both.set(odd.subarray(at, at + width), 2 * at + width);
  }
  return both;
}

async function* bandsOf(name: string, weight: StoredMatrix, type: FloatType): AsyncGenerator<Uint8Array> {
  const { rows, columns } = weight;
  const height = Math.min(rows, BAND_ROWS * Math.ceil(CHUNK_VALUES / (BAND_ROWS * columns)));
  const { buffer } = new Float32Array(height * columns);
  for (let first = 0; first < rows; first += height) {
    const count = Math.min(height, rows - first);
    const band = (of: FloatType): Uint8Array => new Uint8Array(buffer, 0, count * rowBytes(of, columns));
    if (type !== 'f32' && (await weight.readNarrowed?.(type, first, count, band(type)))) yield band(type);
    else {
      await weight.read(first, count, band('f32'));
      yield narrow(quote(name), new Float32Array(buffer, 0, count * columns), type);
    }
  }
}

async function* rowsOf(
  name: string,
  linears: readonly StoredLinear[],
  type: FloatType,
  split?: Split,
): AsyncIterable<Uint8Array> {
  const bands = linears.map(({ weight }) => bandsOf(name, weight, type));
  if (split === 'interleaved') {
    const width = rowBytes(type, linears[0].weight.columns);
    for await (const even of bands[0]) yield interleave(even, (await bands[1].next()).value, width);
  } else {
    for (const each of bands) yield* each;
  }
}

/** A matrix and its bias. Where the matrix is fused, `linears` has two members, in the order of their rows. */
function tensorsOf(name: string, linears: readonly HeldLinear[], dtype?: FloatType, split?: Split): OutputTensor[] {
  const type = dtype ?? FLOAT_TYPES.find((each) => linears.every((linear) => linear.type === each)) ?? 'f32';
  const { rows: outputs, columns: inputs } = linears[0].weight;
  const rows = outputs * linears.length;
  const matrix = { name, type, shape: [rows, inputs], runs: () => rowsOf(name, linears, type, split) };
  if (!linears.some(({ bias }) => bias)) return [matrix];
  const biases = linears.map(({ bias }) => bias ?? new Float32Array(outputs));
  // Biases are held in f32 whatever the matrix is held in.
  const biasType = dtype ?? (biases.every((bias) => holdsExactly(type, bias)) ? type : 'f32');
  const runs = () =>
    split === 'interleaved' ? [Float32Array.from({ length: rows }, (_, i) => biases[i % 2][i >> 1])] : biases;
  return [matrix, { name: sibling(name, 'bias'), type: biasType, shape: [rows], runs }];
}

/** `types` are in the order of `partsOf`. */
export function layerFile(
  { activation, residual = false, normalize = false, origin }: DenseSettings,
  weights: StoredProjections,
  { types, compute }: { types: readonly TypeName[]; compute: string },
  { dtype, tensors }: SerializeOptions,
): OutputFile {
  const names = tensors ?? origin?.tensors ?? { ...layouts.llama.names, ...(!weights.gate && { gate: undefined }) };
  const held = new Map(partsOf(weights).map(([part, linear], i) => [part, { ...linear, type: types[i] }]));
  const matrix = (name: string | undefined, parts: Part[], split?: Split): OutputTensor[] =>
    name === undefined
      ? []
      : tensorsOf(
          name,
          parts.map((part) => held.get(part) as HeldLinear),
          dtype,
          split,
        );
  const all = [
    ...matrix(names.gateUp, names.split === 'gate-last' ? ['up', 'gate'] : ['gate', 'up'], names.split),
    ...matrix(names.gate, ['gate']),
    ...matrix(names.up, ['up']),
    ...matrix(names.down, ['down']),
  ];
  const { name = 'mlp', layer = 0 } = origin ?? {};
  // The saved types take no other rounding.
  const settings = { ...activation, residual, normalize, ...(compute === 'bf16' && { compute }) };
  return safetensorsFile(all, { kind: 'layer', name, layer, ...settings, tensors: names });
}
