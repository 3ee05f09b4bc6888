/** The header of a safetensors file. */

import { type CheckpointError, corrupt, quote } from '../error.js';
import { isObject, parseJson } from '../json.js';
import { checkLimit } from '../limits.js';
import { type Note, noteIn } from '../saving/note.js';
import { type ByteSource, cutOff, readBytes } from '../sources/files.js';
import { elementCount, inFileOrder, type TensorEntry } from './tensor.js';

export const LENGTH_BYTES = 8;
export const METADATA_KEY = '__metadata__';

/** The header's length, which is far below 2³², and then its opening brace. The library allows spaces before that. */
export const isSafetensors = (start: Uint8Array): boolean =>
  /^\0{4}[ \t\r\n]*\{/.test(String.fromCharCode(...start.subarray(4)));

/** Each name but BOOL holds the type's width. Any other is refused, so that none is taken for one of GGUF's. */
const DTYPE = /^(BOOL|[IU](8|16|32|64)|F(4|16|32|64)|BF16|C64|F[68]_E\dM\d[A-Z]*)$/;

const areSizes = (value: unknown): value is number[] =>
  Array.isArray(value) && value.every((size) => Number.isSafeInteger(size) && size >= 0);

function toEntry(source: ByteSource, dataStart: number, name: string, fields: unknown): TensorEntry {
  const { dtype, shape, data_offsets: offsets } = isObject(fields) ? fields : ({} as Record<string, unknown>);
  const faulty = (fault: string): CheckpointError => corrupt(source.label, `tensor ${quote(name)} ${fault}`);
  if (typeof dtype !== 'string' || !areSizes(shape) || !areSizes(offsets) || offsets.length !== 2) {
    throw faulty(`must have a dtype, a shape and two data_offsets, got ${quote(fields)}`);
  }
  if (!DTYPE.test(dtype)) throw faulty(`has the type ${quote(dtype)}, which safetensors does not have`);
  const [start, end] = offsets.map((offset) => dataStart + offset);
  const bytes = (elementCount(shape) * Number(/\d+/.exec(dtype) ?? 8)) / 8;
  if (end - start !== bytes) {
    throw faulty(`of type ${quote(dtype)} and shape ${quote(shape)} needs ${bytes} bytes, but is given ${end - start}`);
  }
  return { name, dtype, shape, source, start, end };
}

/** The tensors must follow one another to the end of the file. This also shows a name that is used for two. */
function checkTiling(source: ByteSource, dataStart: number, tensors: readonly TensorEntry[]): void {
  let position = dataStart;
  for (const { name, start, end } of inFileOrder(tensors)) {
    if (start !== position) {
      throw corrupt(source.label, `tensor ${quote(name)} ${start < position ? 'overlaps another' : 'follows a gap'}`);
    }
    position = end;
  }
  if (position > source.size) throw cutOff(source, position);
  if (position < source.size) throw corrupt(source.label, `${source.size - position} bytes follow its last tensor`);
}

export async function readSafetensors(source: ByteSource): Promise<{ tensors: TensorEntry[]; note?: Note }> {
  const label = `the header of ${source.label}`;
  const length = new DataView((await readBytes(source, 0, LENGTH_BYTES)).buffer).getUint32(0, true);
  checkLimit(label, length, 'bytes of JSON');
  const header = parseJson(label, await readBytes(source, LENGTH_BYTES, length));
  const dataStart = LENGTH_BYTES + length;
  const names = Object.keys(header).filter((name) => name !== METADATA_KEY);
  checkLimit(source.label, names.length, 'tensors');
  const tensors = names.map((name) => toEntry(source, dataStart, name, header[name]));
  checkTiling(source, dataStart, tensors);
  const metadata = header[METADATA_KEY];
  return { tensors, note: isObject(metadata) ? noteIn(source.label, metadata, tensors.length) : undefined };
}
