/** Matrices that are rearrangements of others. Nothing is read until the view is. */

import type { StoredLinear, StoredMatrix } from './stored.js';
import { rowBytes, weightTypes } from './types.js';

export const SPLITS = ['gate-first', 'gate-last', 'interleaved'] as const;

/** Where the gate's rows lie in a matrix that holds both gate and up. Interleaved, they are the even ones. */
export type Split = (typeof SPLITS)[number];

/** Values as their bits, which a copy cannot alter. */
type Words = Uint32Array | Uint16Array;

/** A cache line from each of this many rows stays in the first-level cache while they are transposed. */
const TILE = 32;

export function rowRun(matrix: StoredMatrix, first: number, rows: number): StoredMatrix {
  const { type, columns } = matrix;
  return { type, rows, columns, read: (firstRow, count, into) => matrix.read(first + firstRow, count, into) };
}

/** The even rows for a `parity` of 0, and the odd rows for 1. */
export function everySecondRow(matrix: StoredMatrix, parity: number): StoredMatrix {
  const { type, columns } = matrix;
  const stride = rowBytes(type, columns);
  let spare: Uint8Array | undefined;
  async function read(firstRow: number, count: number, into: Uint8Array): Promise<void> {
    // One read of both kinds of row costs far less than a read for each row.
    const pairs = spare?.length === 2 * count * stride ? spare : new Uint8Array(2 * count * stride);
    spare = 2 * (firstRow + count) < matrix.rows ? pairs : undefined;
    await matrix.read(2 * firstRow, 2 * count, pairs);
    for (let row = 0; row < count; row++) {
      const start = (2 * row + parity) * stride;
      into.set(pairs.subarray(start, start + stride), row * stride);
    }
  }
  return { type, rows: matrix.rows / 2, columns, read };
}

/** Makes the first `count` columns of `source` the rows of `target`, each of `length` values. */
function copyColumns(source: Words, stride: number, target: Words, count: number, length: number): void {
  for (let tile = 0; tile < length; tile += TILE) {
    const height = Math.min(TILE, length - tile);
    for (let row = 0; row < count; row++) {
      const end = row * length + tile + height;
      for (let to = end - height, from = tile * stride + row; to < end; to++, from += stride) target[to] = source[from];
    }
  }
}

/** For float types. Any band needs a piece of every stored row, so the source is held until all rows are served. */
export function transposed(matrix: StoredMatrix): StoredMatrix {
  const { type, rows: columns, columns: rows } = matrix;
  const { blockSize, blockBytes } = weightTypes[type];
  if (blockSize !== 1) throw new TypeError(`a ${type} matrix cannot be transposed: its blocks run along its rows`);
  const Values = blockBytes === 4 ? Uint32Array : Uint16Array;
  let held: Words | undefined;
  let served = 0;

  async function readSource(): Promise<Words> {
    const values = new Values(rows * columns);
    await matrix.read(0, matrix.rows, new Uint8Array(values.buffer));
    return values;
  }

  async function read(firstRow: number, count: number, into: Uint8Array): Promise<void> {
    const source = held ?? (await readSource());
    served = (served + count) % rows;
    held = served === 0 ? undefined : source;
    const target = new Values(into.buffer as ArrayBuffer, into.byteOffset, count * columns);
    copyColumns(source.subarray(firstRow), rows, target, count, columns);
  }
  return { type, rows, columns, read };
}

/** The two projections in a fused one, which has an even number of rows. */
export function splitFused({ weight, bias }: StoredLinear, split: Split): { gate: StoredLinear; up: StoredLinear } {
  const rows = weight.rows / 2;
  const interleaved = split === 'interleaved';
  const [first, second] = [0, 1].map((which) => ({
    weight: interleaved ? everySecondRow(weight, which) : rowRun(weight, which * rows, rows),
    bias: bias?.filter((_, row) => (interleaved ? row % 2 : Math.floor(row / rows)) === which),
  }));
  return split === 'gate-last' ? { gate: second, up: first } : { gate: first, up: second };
}
