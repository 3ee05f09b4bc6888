/** Turns tensors into matrices in the layout of a weight type. */

import { halfToFloat } from '../../formats/half.js';
import { FLOAT_TYPES } from '../../formats/narrow.js';
import type { StoredMatrix } from '../../formats/stored.js';
import { rowBytes, type TypeName, weightTypes } from '../../formats/types.js';
import type { TensorEntry } from '../containers/tensor.js';
import { CheckpointError, quote } from '../error.js';

/** Reads from a tensor's own bytes. All weights come through one of these, which is how a load is watched. */
export type ReadTensor = (tensor: TensorEntry, offset: number, into: Uint8Array) => Promise<void>;

/** One matrix of a tensor. It starts at `firstRow`, since a tensor may be a stack of experts. */
export interface Slab {
  readonly tensor: TensorEntry;
  readonly firstRow: number;
  readonly rows: number;
  readonly columns: number;
}

/** The scales of an FP8 matrix, row-major, each for a tile of this many rows and columns. */
export interface TileScales {
  readonly values: Float32Array;
  readonly tile: readonly [rows: number, columns: number];
}

function typeOf({ name, dtype }: TensorEntry, allowed = Object.keys(weightTypes)): TypeName {
  if (allowed.includes(dtype.toLowerCase())) return dtype.toLowerCase() as TypeName;
  throw new CheckpointError(
    `tensor ${quote(name)} has type ${quote(dtype)}, which we do not run. ` +
      `Pass a copy of the model with one of these types: ${allowed.join(', ').toUpperCase()}.`,
  );
}

export function storedMatrix(read: ReadTensor, { tensor, firstRow, rows, columns }: Slab): StoredMatrix {
  const type = typeOf(tensor);
  const stride = rowBytes(type, columns);
  return { type, rows, columns, read: (first, _, into) => read(tensor, (firstRow + first) * stride, into) };
}

/** A whole tensor of biases or scales. */
export async function readFloats(read: ReadTensor, tensor: TensorEntry): Promise<Float32Array> {
  const bytes = new Uint8Array(tensor.end - tensor.start);
  await read(tensor, 0, bytes);
  if (tensor.dtype === 'F8_E8M0') return Float32Array.from(bytes, (exponent) => 2 ** (exponent - 127));
  const type = typeOf(tensor, [...FLOAT_TYPES]);
  if (type === 'f32') return new Float32Array(bytes.buffer);
  const halves = new Uint16Array(bytes.buffer);
  if (type === 'bf16') return new Float32Array(Uint32Array.from(halves, (half) => half << 16).buffer);
  return Float32Array.from(halves, halfToFloat);
}

/** Writes one row of blocks from word `to` on: eight words of codes, then the bits of their scale. */
function writeFp8Row(target: Int32Array, to: number, codes: Int32Array, scales: Int32Array): void {
  for (let block = 0, from = 0; block < scales.length; block++, from += 8, to += 9) {
    for (let word = 0; word < 8; word += 4) {
      target[to + word] = codes[from + word];
      target[to + word + 1] = codes[from + word + 1];
      target[to + word + 2] = codes[from + word + 2];
      target[to + word + 3] = codes[from + word + 3];
    }
    target[to + 8] = scales[block];
  }
}

/** Puts a copy of its scale after each block of codes. No block may reach across two tiles. */
export function fp8Matrix(read: ReadTensor, slab: Slab, { values, tile }: TileScales): StoredMatrix {
  const { tensor, firstRow, rows, columns } = slab;
  const { blockSize, blockBytes } = weightTypes.fp8;
  const blocks = Math.ceil(columns / blockSize);
  const [high, wide] = tile;
  const scaleBits = new Int32Array(values.buffer, values.byteOffset, values.length);

  function addScales(first: number, count: number, codes: Uint8Array, target: Int32Array): void {
    // A stored row need not start at a whole word, and its last block's padding must be zero.
    const rowCodes = new Uint8Array(blocks * blockSize);
    const rowWords = new Int32Array(rowCodes.buffer);
    const scales = new Int32Array(blocks);
    for (let row = 0; row < count; row++) {
      if (row === 0 || (first + row) % high === 0) {
        const start = Math.floor((first + row) / high) * Math.ceil(columns / wide);
        for (let block = 0; block < blocks; block++)
          scales[block] = scaleBits[start + Math.floor((block * blockSize) / wide)];
      }
      rowCodes.set(codes.subarray(row * columns, (row + 1) * columns));
      writeFp8Row(target, (row * blocks * blockBytes) / 4, rowWords, scales);
    }
  }

  async function readBand(first: number, count: number, into: Uint8Array): Promise<void> {
    // The codes wait at the end of `into`, where no finished row reaches one that is still to come.
    const codes = into.subarray(into.length - count * columns);
    await read(tensor, (firstRow + first) * columns, codes);
    addScales(first, count, codes, new Int32Array(into.buffer, into.byteOffset, into.length / 4));
  }
  return { type: 'fp8', rows, columns, read: readBand };
}

/** Eight bytes, each with a nibble of `low` and the same nibble of `high`. */
function zipNibbles(view: DataView, to: number, low: number, high: number): void {
  const even = (low & 0x0f0f0f0f) | ((high & 0x0f0f0f0f) << 4);
  const odd = ((low >>> 4) & 0x0f0f0f0f) | (high & 0xf0f0f0f0);
  const first = (even & 0x00ff00ff) | ((odd & 0x00ff00ff) << 8);
  const second = ((even >>> 8) & 0x00ff00ff) | (odd & 0xff00ff00);
  view.setInt32(to, (first & 0xffff) | (second << 16), true);
  view.setInt32(to + 4, (first >>> 16) | (second & 0xffff0000), true);
}

/** The codes wait in `band` after as many bytes as there are exponents. Each block's are taken before it is written. */
function reorderMxfp4(band: DataView, exponents: Uint8Array): void {
  for (let block = 0, from = exponents.length, to = 0; block < exponents.length; block++, from += 16, to += 17) {
    const a = band.getInt32(from, true);
    const b = band.getInt32(from + 4, true);
    const c = band.getInt32(from + 8, true);
    const d = band.getInt32(from + 12, true);
    band.setUint8(to, exponents[block]);
    zipNibbles(band, to + 1, a, c);
    zipNibbles(band, to + 9, b, d);
  }
}

/** gpt-oss keeps exponents apart and pairs neighbours in a byte. ggml leads with the exponent and pairs i with i + 16. */
export function mxfp4Matrix(read: ReadTensor, slab: Slab, exponentTensor: TensorEntry): StoredMatrix {
  const { tensor, firstRow, rows, columns } = slab;
  const { blockSize } = weightTypes.mxfp4;
  const blocksPerRow = columns / blockSize;

  async function readBand(first: number, count: number, into: Uint8Array): Promise<void> {
    const firstBlock = (firstRow + first) * blocksPerRow;
    const exponents = new Uint8Array(count * blocksPerRow);
    await read(tensor, (firstBlock * blockSize) / 2, into.subarray(exponents.length));
    await read(exponentTensor, firstBlock, exponents);
    reorderMxfp4(new DataView(into.buffer, into.byteOffset, into.length), exponents);
  }
  return { type: 'mxfp4', rows, columns, read: readBand };
}
