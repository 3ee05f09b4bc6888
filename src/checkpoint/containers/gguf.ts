/** The header of a GGUF file. */

import { type TypeName, weightTypes } from '../../formats/types.js';
import { CheckpointError, corrupt, quote } from '../error.js';
import { checkLimit } from '../limits.js';
import { type ByteSource, cutOff, type Extent, readBytes } from '../sources/files.js';
import { Cursor } from './cursor.js';
import { elementCount, inFileOrder, type TensorEntry } from './tensor.js';

export interface GgufHeader {
  readonly metadata: ReadonlyMap<string, unknown>;
  readonly tensors: readonly TensorEntry[];
}

/** A setting has at most one value for each layer. Longer arrays are the tokenizer's, and are read on demand. */
const LONGEST_KEPT_ARRAY = 256;
const MOST_DIMENSIONS = 4;
const DEFAULT_ALIGNMENT = 32;
/** It goes up when a type's blocks are laid out anew under the same number. */
const QUANTIZATION_VERSION = 2;

// biome-ignore format: a table
const RUNNABLE_TYPES: Readonly<Record<number, TypeName>> = {
  0: 'f32', 1: 'f16', 2: 'q4_0', 3: 'q4_1', 6: 'q5_0', 7: 'q5_1', 8: 'q8_0', 10: 'q2_k', 11: 'q3_k', 12: 'q4_k',
  13: 'q5_k', 14: 'q6_k', 20: 'iq4_nl', 23: 'iq4_xs', 30: 'bf16', 39: 'mxfp4',
};

type BlockLayout = readonly [dtype: string, blockSize: number, blockBytes: number];

/** Known so that they can be measured, and refused by name. */
// biome-ignore format: a table
const OTHER_TYPES: Readonly<Record<number, BlockLayout>> = {
  9: ['Q8_1', 32, 36], 15: ['Q8_K', 256, 292], 16: ['IQ2_XXS', 256, 66], 17: ['IQ2_XS', 256, 74],
  18: ['IQ3_XXS', 256, 98], 19: ['IQ1_S', 256, 50], 21: ['IQ3_S', 256, 110], 22: ['IQ2_S', 256, 82],
  24: ['I8', 1, 1], 25: ['I16', 1, 2], 26: ['I32', 1, 4], 27: ['I64', 1, 8], 28: ['F64', 1, 8],
  29: ['IQ1_M', 256, 56], 34: ['TQ1_0', 256, 54], 35: ['TQ2_0', 256, 66], 40: ['NVFP4', 64, 36], 41: ['Q1_0', 128, 18],
};

function blockLayout(id: number): BlockLayout {
  const name = RUNNABLE_TYPES[id];
  if (name) return [name.toUpperCase(), weightTypes[name].blockSize, weightTypes[name].blockBytes];
  return OTHER_TYPES[id] ?? [`GGML type ${id}`, 1, 0];
}

const BOOL = 7;
const STRING = 8;
const ARRAY = 9;
const ARRAY_HEAD_BYTES = 12;
/** Stands for an array of arrays, which no setting that we read is. */
const NESTED = { toJSON: () => 'an array of arrays' };
const SCALARS: Readonly<Record<number, readonly [bytes: number, read: (view: DataView) => number | boolean]>> = {
  0: [1, (view) => view.getUint8(0)],
  1: [1, (view) => view.getInt8(0)],
  2: [2, (view) => view.getUint16(0, true)],
  3: [2, (view) => view.getInt16(0, true)],
  4: [4, (view) => view.getUint32(0, true)],
  5: [4, (view) => view.getInt32(0, true)],
  6: [4, (view) => view.getFloat32(0, true)],
  7: [1, (view) => view.getUint8(0) !== 0],
  10: [8, (view) => Number(view.getBigUint64(0, true))],
  11: [8, (view) => Number(view.getBigInt64(0, true))],
  12: [8, (view) => view.getFloat64(0, true)],
};

export const isGguf = (start: Uint8Array): boolean => String.fromCharCode(...start.subarray(0, 4)) === 'GGUF';

// Vocabularies have tokens that start with a byte order mark.
const decoder = new TextDecoder('utf-8', { ignoreBOM: true });
const readString = async (cursor: Cursor): Promise<string> => decoder.decode(await cursor.take(await cursor.u64()));

async function readValue(cursor: Cursor, type: number): Promise<unknown> {
  if (type === STRING) return readString(cursor);
  if (type === ARRAY) return readArray(cursor);
  if (!SCALARS[type]) throw corrupt(cursor.source.label, `its metadata has a value of unknown type ${type}`);
  const [bytes, read] = SCALARS[type];
  const view = await cursor.take(bytes);
  if (type === BOOL && view.getUint8(0) > 1) {
    throw corrupt(cursor.source.label, `its metadata has a boolean of ${view.getUint8(0)}`);
  }
  return read(view);
}

async function readArrayHead(cursor: Cursor): Promise<[type: number, count: number]> {
  const type = await cursor.u32();
  if (type === STRING || type === ARRAY || SCALARS[type]) return [type, await cursor.u64()];
  throw corrupt(cursor.source.label, `its metadata has an array of unknown type ${type}`);
}

async function skipValues(cursor: Cursor, type: number, count: number): Promise<void> {
  if (type === STRING) return cursor.skipStrings(count);
  if (type !== ARRAY) return cursor.skip(count * SCALARS[type][0]);
  // Inner arrays follow one another at whatever depth, so one count serves for a stack.
  for (let left = count; left > 0; left--) {
    cursor.expect(left * ARRAY_HEAD_BYTES);
    const [inner, length] = await readArrayHead(cursor);
    if (inner === ARRAY) left += length;
    else await skipValues(cursor, inner, length);
  }
}

async function readArray(cursor: Cursor): Promise<unknown> {
  const [type, count] = await readArrayHead(cursor);
  const start = cursor.position;
  if (count > LONGEST_KEPT_ARRAY || type === ARRAY) {
    await skipValues(cursor, type, count);
    return type === ARRAY ? NESTED : new LongArray(cursor.source, type, count, { start, end: cursor.position });
  }
  const values: unknown[] = [];
  while (values.length < count) values.push(await readValue(cursor, type));
  return values;
}

/** An array that was passed over. It can be read while its file is open. */
export class LongArray {
  constructor(
    private readonly source: ByteSource,
    private readonly type: number,
    readonly length: number,
    private readonly extent: Extent,
  ) {}

  async read(): Promise<unknown[]> {
    checkLimit(this.source.label, this.length, 'tokens or merges');
    const { start, end } = this.extent;
    const { buffer } = await readBytes(this.source, start, end - start);
    const view = new DataView(buffer);
    let position = 0;
    return Array.from({ length: this.length }, () => {
      if (this.type !== STRING) {
        const [bytes, read] = SCALARS[this.type];
        position += bytes;
        return read(new DataView(buffer, position - bytes));
      }
      const bytes = view.getUint32(position, true);
      position += 8 + bytes;
      return decoder.decode(new Uint8Array(buffer, position - bytes, bytes));
    });
  }

  toJSON(): string {
    return `an array of ${this.length} values`;
  }
}

/** Its extent counts from the start of the data, which is not yet known. */
async function readTensor(cursor: Cursor): Promise<TensorEntry> {
  const name = await readString(cursor);
  const rank = await cursor.u32();
  if (rank > MOST_DIMENSIONS) throw corrupt(cursor.source.label, `tensor ${quote(name)} has ${rank} dimensions`);
  const shape: number[] = [];
  while (shape.length < rank) shape.unshift(await cursor.u64());
  const [dtype, blockSize, blockBytes] = blockLayout(await cursor.u32());
  if ((shape.at(-1) ?? 1) % blockSize !== 0) {
    throw corrupt(
      cursor.source.label,
      `the rows of ${dtype} tensor ${quote(name)} ${quote(shape)} are not whole blocks`,
    );
  }
  const start = await cursor.u64();
  const end = start + (elementCount(shape) / blockSize) * blockBytes;
  return { name, dtype, shape, source: cursor.source, start, end };
}

function place(cursor: Cursor, tensors: readonly TensorEntry[], alignment: unknown): TensorEntry[] {
  // The format asks for a multiple of 8, and ggml for a power of two.
  if (typeof alignment !== 'number' || alignment < 1 || (alignment % 8 !== 0 && ![1, 2, 4].includes(alignment))) {
    throw corrupt(cursor.source.label, `general.alignment must be a multiple of 8, got ${quote(alignment)}`);
  }
  let used = 0;
  for (const { name, start, end } of inFileOrder(tensors)) {
    if (start < used) throw corrupt(cursor.source.label, `tensor ${quote(name)} overlaps another`);
    if (start % alignment !== 0)
      throw corrupt(cursor.source.label, `tensor ${quote(name)} is not aligned to ${alignment} bytes`);
    used = end;
  }
  const dataStart = Math.ceil(cursor.position / alignment) * alignment;
  if (used > 0 && dataStart + used > cursor.source.size) throw cutOff(cursor.source, dataStart + used);
  return tensors.map((tensor) => ({ ...tensor, start: dataStart + tensor.start, end: dataStart + tensor.end }));
}

export async function readGguf(source: ByteSource): Promise<GgufHeader> {
  const cursor = new Cursor(source);
  cursor.skip('GGUF'.length);
  const version = await cursor.u32();
  if (version !== 2 && version !== 3) {
    const found = version > 0 && version % 2 ** 24 === 0 ? 'big-endian' : `version ${version}`;
    throw new CheckpointError(`${source.label} is a ${found} GGUF file. Only little-endian versions 2 and 3 are read.`);
  }
  const tensorCount = await cursor.u64();
  const keyCount = await cursor.u64();
  checkLimit(source.label, tensorCount, 'tensors');
  checkLimit(source.label, keyCount, 'settings');
  const metadata = new Map<string, unknown>();
  while (metadata.size < keyCount) {
    const key = await readString(cursor);
    if (metadata.has(key)) throw corrupt(cursor.source.label, `it sets ${quote(key)} twice`);
    metadata.set(key, await readValue(cursor, await cursor.u32()));
  }
  const blocks = metadata.get('general.quantization_version');
  if (typeof blocks === 'number' && blocks > QUANTIZATION_VERSION) {
    throw new CheckpointError(
      `${source.label} has quantisation version ${blocks}. Only blocks up to version ${QUANTIZATION_VERSION} are read.`,
    );
  }
  const tensors: TensorEntry[] = [];
  while (tensors.length < tensorCount) tensors.push(await readTensor(cursor));
  return { metadata, tensors: place(cursor, tensors, metadata.get('general.alignment') ?? DEFAULT_ALIGNMENT) };
}
