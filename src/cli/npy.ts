/** NumPy's .npy format: float arrays are read in any width, byte order and axis order, and written as float32. */

import { elementCount } from '../checkpoint/containers/tensor.js';
import { NPY_MAGIC, pointerError, startOf } from '../checkpoint/diagnose.js';
import { CheckpointError, quote } from '../checkpoint/error.js';
import { checkLimit } from '../checkpoint/limits.js';
import { type ByteSource, readBytes } from '../checkpoint/sources/files.js';
import { withFile } from '../checkpoint/sources/local.js';
import { halfToFloat } from '../formats/half.js';
import type { Tensor } from '../index.js';
import { formatCount, formatShape } from './print.js';

const HEADER_ALIGNMENT = 64;
/** NumPy's own reader refuses a header of more than 10,000 bytes, and an array of more axes than these. */
const MOST_HEADER_BYTES = 16_384;
const MOST_AXES = 64;
const CHUNK_BYTES = 1 << 20;
/** A cache line of floats. */
const TILE = 16;

interface Header {
  readonly dims: number[];
  readonly valueBytes: number;
  readonly bigEndian: boolean;
  readonly columnMajor: boolean;
  readonly dataStart: number;
}

/** The header is a Python literal, which other writers than NumPy may quote and space in their own way. */
const field = (name: string, value: string): RegExp => new RegExp(`['"]${name}['"]\\s*:\\s*${value}`);
const DESCR = field('descr', String.raw`(?:['"]([^'"]*)['"]|(\[.*\]))`);
const ORDER = field('fortran_order', '(True|False)');
const SHAPE = field('shape', String.raw`\(\s*((?:\d+L?\s*(?:,\s*|(?=\))))*)\)`);

const readStart = (source: ByteSource): Promise<Uint8Array> =>
  readBytes(source, 0, Math.min(source.size, MOST_HEADER_BYTES));

function parseHeader(label: string, bytes: Uint8Array): Header {
  const refusal = (fault: string): CheckpointError => new CheckpointError(`${label}: ${fault}`);
  const start = Buffer.from(bytes.buffer);
  if (startOf(start).startsWith('PK')) throw refusal('expected one array from numpy.save, got an archive such as .npz');
  if (!startOf(start).startsWith(NPY_MAGIC) || start.length < 12) {
    throw pointerError(label, start) ?? refusal('not a .npy file');
  }
  const [major, minor] = start.subarray(NPY_MAGIC.length);
  if (major < 1 || major > 3 || minor !== 0) throw refusal(`expected version 1.0, 2.0 or 3.0, got ${major}.${minor}`);
  const lengthBytes = major === 1 ? 2 : 4;
  const dataStart = 8 + lengthBytes + start.readUIntLE(8, lengthBytes);
  const text = start.toString(major === 3 ? 'utf8' : 'latin1', 8 + lengthBytes, dataStart);
  const [descr, order, shape] = [DESCR, ORDER, SHAPE].map((pattern) => pattern.exec(text)?.slice(1).join(''));
  const dims = (shape?.match(/\d+/g) ?? []).map(Number);
  const isShape = shape !== undefined && dims.length <= MOST_AXES && dims.every(Number.isSafeInteger);
  if (dataStart > start.length || !descr || !order || !isShape) throw refusal('its header is damaged');
  // Any of NumPy's spellings may be used. With no byte order it is the machine's, and ours are all little-endian.
  const [, byteOrder, width, bits] = /^(?:([<>=|]?)f([248])|float(16|32|64))$/.exec(descr) ?? [];
  if (!width && !bits) {
    throw refusal(`expected float16, float32 or float64 values, got ${quote(descr)}. Save x.astype('float32')`);
  }
  const valueBytes = width ? Number(width) : Number(bits) / 8;
  return { dims, valueBytes, bigEndian: byteOrder === '>', columnMajor: order === 'True', dataStart };
}

let halves: Float32Array | undefined;

/** Turns stored values into floats. The bytes are overwritten. */
function toFloats(label: string, bytes: Uint8Array, { valueBytes, bigEndian }: Header, into: Float32Array): void {
  if (bigEndian) Buffer.from(bytes.buffer)[`swap${8 * valueBytes}` as 'swap16' | 'swap32' | 'swap64']();
  if (valueBytes === 2) {
    halves ??= Float32Array.from({ length: 2 ** 16 }, (_, bits) => halfToFloat(bits));
    const [stored, table] = [new Uint16Array(bytes.buffer), halves];
    for (let index = 0; index < stored.length; index++) into[index] = table[stored[index]];
    return;
  }
  const stored = valueBytes === 4 ? new Float32Array(bytes.buffer) : new Float64Array(bytes.buffer);
  into.set(stored);
  for (let index = 0; valueBytes === 8 && index < stored.length; index++) {
    if (Number.isFinite(into[index]) || !Number.isFinite(stored[index])) continue;
    throw new CheckpointError(`${label}: expected values within the range of float32, got ${stored[index]}`);
  }
}

/** In Fortran order the first axis changes fastest. A few of its places at a time keep both arrays in the cache. */
function toRowMajor(stored: Float32Array, [first, ...others]: readonly number[]): Float32Array {
  const data = new Float32Array(stored.length);
  if (stored.length === 0) return data;
  const stride = elementCount(others);
  const places = new Uint32Array(stride).map((_, run) => {
    let [rest, place] = [run, 0];
    for (const size of others) {
      place = place * size + (rest % size);
      rest = Math.floor(rest / size);
    }
    return place;
  });
  for (let start = 0; start < first; start += TILE) {
    const end = Math.min(first, start + TILE);
    for (let run = 0; run < stride; run++) {
      for (let index = start; index < end; index++) data[index * stride + places[run]] = stored[run * first + index];
    }
  }
  return data;
}

export async function decodeNpy(source: ByteSource): Promise<Tensor> {
  const { label, size } = source;
  const header = parseHeader(label, await readStart(source));
  const { dims, valueBytes, columnMajor, dataStart } = header;
  const count = elementCount(dims);
  if (size - dataStart !== count * valueBytes) {
    const [needed, held] = [count * valueBytes, size - dataStart].map(formatCount);
    throw new CheckpointError(
      `${label}: shape ${formatShape(dims)} needs ${needed} bytes of values, but it has ${held}`,
    );
  }
  checkLimit(label, count, 'values');
  const data = new Float32Array(count);
  if (valueBytes === 4 && !header.bigEndian) await source.read(dataStart, new Uint8Array(data.buffer));
  else {
    for (let at = dataStart; at < size; at += CHUNK_BYTES) {
      const bytes = await readBytes(source, at, Math.min(CHUNK_BYTES, size - at));
      toFloats(label, bytes, header, data.subarray((at - dataStart) / valueBytes));
    }
  }
  return { data: columnMajor && dims.length > 1 ? toRowMajor(data, dims) : data, dims };
}

export const readNpy = (path: string): Promise<Tensor> => withFile(path, decodeNpy);

export const isNpy = (path: string): Promise<boolean> =>
  withFile(path, async (source) => startOf(await readStart(source)).startsWith(NPY_MAGIC));

/** The parts of a version 1 file, in order. */
export function encodeNpy({ data, dims }: Tensor): Uint8Array[] {
  const shape = dims.length === 1 ? `${dims[0]},` : dims.join(', ');
  const text = `{'descr': '<f4', 'fortran_order': False, 'shape': (${shape}), }`;
  const header = Buffer.alloc(Math.ceil((10 + text.length + 1) / HEADER_ALIGNMENT) * HEADER_ALIGNMENT, ' ');
  header.write(`${NPY_MAGIC}\x01\0`, 'latin1');
  header.writeUInt16LE(header.length - 10, 8);
  header.write(text, 10);
  header.write('\n', header.length - 1);
  return [header, new Uint8Array(data.buffer, data.byteOffset, data.byteLength)];
}
