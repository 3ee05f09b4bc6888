/** Turns tensors into matrices in the layout of a weight type. */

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

const FLOAT_TYPES: readonly TypeName[] = ['f32', 'f16', 'bf16'];

export function typeOf({ name, dtype }: TensorEntry, allowed = Object.keys(weightTypes)): TypeName {
  if (allowed.includes(dtype.toLowerCase()) && dtype !== 'FP8') return dtype.toLowerCase() as TypeName;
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
  return Float32Array.from(halves, (half) => {
    const [exponent, fraction] = [(half >> 10) & 31, half & 1023];
    const size =
      exponent === 31
        ? fraction
          ? NaN
          : Infinity
        : (exponent ? 1024 + fraction : 2 * fraction) * 2 ** (exponent - 25);
    return half >> 15 ? -size : size;
  });
}

/** Puts a copy of its scale after each block of codes. No block may reach across two tiles. */
export function fp8Matrix(read: ReadTensor, slab: Slab, { values, tile }: TileScales): StoredMatrix {
  const { tensor, firstRow, rows, columns } = slab;
  const { blockSize, blockBytes } = weightTypes.fp8;
  const blocks = Math.ceil(columns / blockSize);
  const tilesPerRow = Math.ceil(columns / tile[1]);
  const [codeWords, blockWords] = [blockSize / 4, blockBytes / 4];
  const scaleBits = new Uint32Array(values.buffer, values.byteOffset, values.length);
  const scaleColumns = Int32Array.from({ length: blocks }, (_, block) => (block * blockSize) / tile[1]);
  // Rows need not start at a whole word, and the last block's padding must be zero.
  const rowCodes = new Uint8Array(blocks * blockSize);
  const rowWords = new Uint32Array(rowCodes.buffer);

  async function readBand(first: number, count: number, into: Uint8Array): Promise<void> {
    // The codes wait at the end of `into`, where no finished row reaches one that is still to come.
    const codes = into.subarray(into.length - count * columns);
    await read(tensor, (firstRow + first) * columns, codes);
    const target = new Uint32Array(into.buffer, into.byteOffset, into.length / 4);
    for (let row = 0, at = 0; row < count; row++) {
      rowCodes.set(codes.subarray(row * columns, (row + 1) * columns));
      const scaleRow = Math.floor((first + row) / tile[0]) * tilesPerRow;
      for (let block = 0; block < blocks; block++, at += blockWords) {
        for (let word = 0; word < codeWords; word++) target[at + word] = rowWords[block * codeWords + word];
        target[at + codeWords] = scaleBits[scaleRow + scaleColumns[block]];
      }
    }
  }
  return { type: 'fp8', rows, columns, read: readBand };
}

/** Of a word's eight nibbles, spreads the low four over the low halves of its bytes. */
function spreadNibbles(word: number): number {
  const pairs = ((word & 0xff00) << 8) | (word & 0xff);
  return ((pairs << 4) | pairs) & 0x0f0f0f0f;
}

/** gpt-oss keeps exponents apart and pairs neighbours in a byte. ggml leads with the exponent and pairs i with i + 16. */
export function mxfp4Matrix(read: ReadTensor, slab: Slab, exponentTensor: TensorEntry): StoredMatrix {
  const { tensor, firstRow, rows, columns } = slab;
  const { blockSize, blockBytes } = weightTypes.mxfp4;
  const codeBytes = blockSize / 2;
  const blocksPerRow = columns / blockSize;

  async function readBand(first: number, count: number, into: Uint8Array): Promise<void> {
    const firstBlock = (firstRow + first) * blocksPerRow;
    const exponents = new Uint8Array(count * blocksPerRow);
    // The codes wait at the end of `into`, and each block's are taken before it is written.
    await read(tensor, firstBlock * codeBytes, into.subarray(exponents.length));
    await read(exponentTensor, firstBlock, exponents);
    const view = new DataView(into.buffer, into.byteOffset, into.length);
    for (let block = 0; block < exponents.length; block++) {
      const [from, to] = [exponents.length + block * codeBytes, block * blockBytes + 1];
      const a = view.getInt32(from, true);
      const b = view.getInt32(from + 4, true);
      const c = view.getInt32(from + 8, true);
      const d = view.getInt32(from + 12, true);
      into[to - 1] = exponents[block];
      view.setInt32(to, spreadNibbles(a) | (spreadNibbles(c) << 4), true);
      view.setInt32(to + 4, spreadNibbles(a >> 16) | (spreadNibbles(c >> 16) << 4), true);
      view.setInt32(to + 8, spreadNibbles(b) | (spreadNibbles(d) << 4), true);
      view.setInt32(to + 12, spreadNibbles(b >> 16) | (spreadNibbles(d >> 16) << 4), true);
    }
  }
  return { type: 'mxfp4', rows, columns, read: readBand };
}
