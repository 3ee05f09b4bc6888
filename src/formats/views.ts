/** Matrices that are rearrangements of others. Nothing is read until the view is. */

import type { Split } from './origin.js';
import type { StoredLinear, StoredMatrix } from './stored.js';
import { rowBytes, weightTypes } from './types.js';

/** Values as their bits, which a copy cannot alter. */
type Words = Uint32Array | Uint16Array;

/** A cache line from each of this many rows stays in the first-level cache while they are transposed. */
const TILE = 8;

const BAND_BYTES = 2 ** 21;

const wordsIn = ({ buffer, byteOffset, length }: Uint8Array, bytes: number): Words =>
  new (bytes === 4 ? Uint32Array : Uint16Array)(buffer as ArrayBuffer, byteOffset, length / bytes);

export function rowRun(matrix: StoredMatrix, first: number, rows: number): StoredMatrix {
  const { type, columns } = matrix;
  return { type, rows, columns, read: (firstRow, count, into) => matrix.read(first + firstRow, count, into) };
}

function dealWords(both: Int32Array, inShorts: boolean, first: Int32Array, second: Int32Array): void {
  for (let i = 0; i < first.length; i++) {
    const a = both[2 * i];
    const b = both[2 * i + 1];
    first[i] = inShorts ? (a & 0xffff) | (b << 16) : a;
    second[i] = inShorts ? (a >>> 16) | (b & ~0xffff) : b;
  }
}

/** Deals `both` out in pieces of this many bytes, to each target in turn. */
function deal(both: Uint8Array, piece: number, targets: readonly Uint8Array[]): void {
  let at = 0;
  if (piece === 2 || piece === 4) {
    at = targets[0].length & ~3;
    const words = ({ buffer, byteOffset }: Uint8Array, bytes: number) => new Int32Array(buffer, byteOffset, bytes / 4);
    dealWords(words(both, 2 * at), piece === 2, words(targets[0], at), words(targets[1], at));
  }
  for (; 2 * at < both.length; at += piece) {
    targets[0].set(both.subarray(2 * at, 2 * at + piece), at);
    targets[1].set(both.subarray(2 * at + piece, 2 * (at + piece)), at);
  }
}

/**
 * Two matrices of this shape, whose bytes alternate in pieces. The first to read a band sets the other's part aside,
 * so that nothing is fetched or decoded twice, provided that both are read in the same bands.
 */
function dealtHalves(matrix: StoredMatrix, rows: number, columns: number, piece: number): StoredMatrix[] {
  const rowsPerRow = matrix.rows / rows;
  const setAside = new Map<string, Uint8Array>();
  let spare: Uint8Array | undefined;
  return [0, 1].map((which) => ({
    type: matrix.type,
    rows,
    columns,
    async read(firstRow, count, into) {
      const key = (half: number): string => `${half} ${firstRow} ${count}`;
      const waiting = setAside.get(key(which));
      setAside.delete(key(which));
      if (waiting) return into.set(waiting);
      const both = spare?.length === 2 * into.length ? spare : new Uint8Array(2 * into.length);
      spare = firstRow + count < rows ? both : undefined;
      await matrix.read(rowsPerRow * firstRow, rowsPerRow * count, both);
      const other = new Uint8Array(into.length);
      deal(both, piece, which === 0 ? [into, other] : [other, into]);
      setAside.set(key(1 - which), other);
    },
  }));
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

/** For float types. Any band needs a piece of every stored row, so `read` holds the source until all rows are served. */
export function transposed(matrix: StoredMatrix): StoredMatrix {
  const { type, rows: columns, columns: rows } = matrix;
  const { blockSize, blockBytes } = weightTypes[type];
  if (blockSize !== 1) throw new TypeError(`a ${type} matrix cannot be transposed: its blocks run along its rows`);
  let held: Words | undefined;
  let served = 0;

  async function readSource(): Promise<Words> {
    const stride = rows * blockBytes;
    const bytes = new Uint8Array(columns * stride);
    // An even number of rows keeps every band at a multiple of 4 bytes.
    const band = 2 * Math.ceil(BAND_BYTES / (2 * stride));
    for (let first = 0; first < matrix.rows; first += band) {
      const count = Math.min(band, matrix.rows - first);
      await matrix.read(first, count, bytes.subarray(first * stride, (first + count) * stride));
    }
    return wordsIn(bytes, blockBytes);
  }

  async function read(firstRow: number, count: number, into: Uint8Array): Promise<void> {
    const source = held ?? (await readSource());
    served = (served + count) % rows;
    held = served === 0 ? undefined : source;
    copyColumns(source.subarray(firstRow), rows, wordsIn(into, blockBytes), count, columns);
  }
  return { type, rows, columns, read, transposeOf: matrix };
}

function halvesOf(matrix: StoredMatrix, interleaved: boolean): StoredMatrix[] {
  const { type, columns, transposeOf } = matrix;
  const rows = matrix.rows / 2;
  if (transposeOf)
    return dealtHalves(transposeOf, columns, rows, rowBytes(type, interleaved ? 1 : rows)).map(transposed);
  if (interleaved) return dealtHalves(matrix, rows, columns, rowBytes(type, columns));
  return [rowRun(matrix, 0, rows), rowRun(matrix, rows, rows)];
}

/** The two projections in a fused one, which has an even number of rows. */
export function splitFused({ weight, bias }: StoredLinear, split: Split): { gate: StoredLinear; up: StoredLinear } {
  const rows = weight.rows / 2;
  const interleaved = split === 'interleaved';
  const [first, second] = halvesOf(weight, interleaved).map((half, which) => ({
    weight: half,
    bias: bias?.filter((_, row) => (interleaved ? row % 2 : Math.floor(row / rows)) === which),
  }));
  return split === 'gate-last' ? { gate: second, up: first } : { gate: first, up: second };
}
