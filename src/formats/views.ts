/** Matrices that are rearrangements of others. Nothing is read until the view is. */

import type { StoredLinear, StoredMatrix } from './stored.js';
import { rowBytes, weightTypes } from './types.js';

export const SPLITS = ['gate-first', 'gate-last', 'interleaved'] as const;

/** Where the gate's rows lie in a matrix that holds both gate and up. Interleaved, they are the even ones. */
export type Split = (typeof SPLITS)[number];

/** A square of this many values on a side stays in the first-level cache while it is transposed. */
const TILE = 32;

export function rowRun(matrix: StoredMatrix, first: number, rows: number): StoredMatrix {
  const { type, columns } = matrix;
  return { type, rows, columns, read: (firstRow, count, into) => matrix.read(first + firstRow, count, into) };
}

/** The even rows for a `parity` of 0, and the odd rows for 1. */
export function everySecondRow(matrix: StoredMatrix, parity: number): StoredMatrix {
  const { type, columns } = matrix;
  const stride = rowBytes(type, columns);
  async function read(firstRow: number, count: number, into: Uint8Array): Promise<void> {
    // One read of both kinds of row costs far less than a read for each row.
    const pairs = new Uint8Array(2 * count * stride);
    await matrix.read(2 * firstRow, 2 * count, pairs);
    for (let row = 0; row < count; row++) {
      const start = (2 * row + parity) * stride;
      into.set(pairs.subarray(start, start + stride), row * stride);
    }
  }
  return { type, rows: matrix.rows / 2, columns, read };
}

/** For float types. Any band needs a piece of every stored row, so the source is held until all rows are served. */
export function transposed(matrix: StoredMatrix): StoredMatrix {
  const { type, rows: columns, columns: rows } = matrix;
  const { blockSize, blockBytes } = weightTypes[type];
  if (blockSize !== 1) throw new TypeError(`a ${type} matrix cannot be transposed: its blocks run along its rows`);
  const Values = blockBytes === 4 ? Uint32Array : Uint16Array;
  let held: Uint32Array | Uint16Array | undefined;
  let served = 0;

  async function readSource(): Promise<Uint32Array | Uint16Array> {
    const values = new Values(rows * columns);
    await matrix.read(0, matrix.rows, new Uint8Array(values.buffer));
    return values;
  }

  async function read(firstRow: number, count: number, into: Uint8Array): Promise<void> {
    const source = held ?? (await readSource());
    served = (served + count) % rows;
    held = served === 0 ? undefined : source;
    const target = new Values(into.buffer as ArrayBuffer, into.byteOffset, count * columns);
    for (let tile = 0; tile < columns; tile += TILE) {
      const end = Math.min(tile + TILE, columns);
      for (let row = 0; row < count; row++) {
        for (let column = tile; column < end; column++) {
          target[row * columns + column] = source[column * rows + firstRow + row];
        }
      }
    }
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
