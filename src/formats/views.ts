/** Matrices that are rearrangements of others. Nothing is read until the view is. */

import type { Split } from './origin.js';
import type { StoredLinear, StoredMatrix } from './stored.js';
import { rowBytes, weightTypes } from './types.js';

/** Values as their bits, which a copy cannot alter. */
type Words = Uint32Array | Uint16Array;

/** A cache line from each of this many rows stays in the first-level cache while they are transposed. */
const TILE = 8;

/** About a millisecond's copying. */
const BAND_BYTES = 2 ** 21;

/** Reading from memory never waits, so it would not let the event loop run. */
const nextTurn = (): Promise<void> => new Promise((resolve) => (globalThis.setImmediate ?? setTimeout)(resolve));

export function rowRun(matrix: StoredMatrix, first: number, rows: number): StoredMatrix {
  const { type, columns } = matrix;
  return { type, rows, columns, read: (firstRow, count, into) => matrix.read(first + firstRow, count, into) };
}

/** The even rows for a `parity` of 0, and the odd rows for 1. */
function everySecondRow(matrix: StoredMatrix, parity: number): StoredMatrix {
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
  const whole = length - (length % TILE);
  for (let tile = 0; tile < whole; tile += TILE) {
    for (let row = 0, from = tile * stride, to = tile; row < count; row++, from++, to += length) {
      // Unrolled, since the loop's own work would cost as much as the copying.
      target[to] = source[from];
      target[to + 1] = source[from + stride];
      target[to + 2] = source[from + 2 * stride];
      target[to + 3] = source[from + 3 * stride];
      target[to + 4] = source[from + 4 * stride];
      target[to + 5] = source[from + 5 * stride];
      target[to + 6] = source[from + 6 * stride];
      target[to + 7] = source[from + 7 * stride];
    }
  }
  for (let row = 0; row < count; row++) {
    for (let column = whole; column < length; column++) target[row * length + column] = source[column * stride + row];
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
    const stride = rows * blockBytes;
    // An even number of rows keeps every band at a multiple of 4 bytes.
    const band = 2 * Math.ceil(BAND_BYTES / (2 * stride));
    for (let first = 0; first < matrix.rows; first += band) {
      if (first > 0) await nextTurn();
      const count = Math.min(band, matrix.rows - first);
      await matrix.read(first, count, new Uint8Array(values.buffer, first * stride, count * stride));
    }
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
