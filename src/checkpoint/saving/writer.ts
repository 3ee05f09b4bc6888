/** Writes safetensors as a stream, so that no tensor need be in memory whole. */

import { type FloatType, narrow } from '../../formats/narrow.js';
import { weightTypes } from '../../formats/types.js';
import { LENGTH_BYTES, METADATA_KEY } from '../containers/safetensors.js';
import { elementCount } from '../containers/tensor.js';
import { quote } from '../error.js';
import { metadataFor, type Note } from './note.js';

/** Bytes are in the tensor's type already. */
type Run = Float32Array | Uint8Array;

export interface OutputTensor {
  readonly name: string;
  readonly type: FloatType;
  readonly shape: readonly number[];
  /** The values in row-major order, in runs of any length. Each is used up before the next is asked for. */
  runs(): Iterable<Run> | AsyncIterable<Run>;
}

export interface OutputFile {
  readonly size: number;
  /** A chunk lasts until the next is asked for. */
  chunks(): AsyncIterable<Uint8Array>;
}

/** About a millisecond's rounding. */
export const CHUNK_VALUES = 2 ** 19;

const widthOf = ({ type }: OutputTensor): number => weightTypes[type].blockBytes;

/** Padded with spaces, so that the data start at a multiple of 8. */
function encodeHeader(entries: readonly [name: string, fields: unknown][]): Uint8Array {
  const json = new TextEncoder().encode(JSON.stringify(Object.fromEntries(entries)));
  const header = new Uint8Array(LENGTH_BYTES + 8 * Math.ceil(json.length / 8)).fill(' '.charCodeAt(0));
  new DataView(header.buffer).setBigUint64(0, BigInt(header.length - LENGTH_BYTES), true);
  header.set(json, LENGTH_BYTES);
  return header;
}

export function safetensorsFile(given: readonly OutputTensor[], note: Note): OutputFile {
  // With the widest first, every tensor is aligned to its own type.
  const tensors = given.toSorted((a, b) => widthOf(b) - widthOf(a));
  const entries = new Map<string, unknown>([[METADATA_KEY, metadataFor(note, tensors.length)]]);
  let end = 0;
  for (const tensor of tensors) {
    const { name, type, shape } = tensor;
    if (entries.has(name)) throw new RangeError(`tensors must have names of their own, got ${quote(name)} twice`);
    const start = end;
    end += elementCount(shape) * widthOf(tensor);
    entries.set(name, { dtype: type.toUpperCase(), shape, data_offsets: [start, end] });
  }
  const header = encodeHeader([...entries]);

  async function* chunks(): AsyncIterable<Uint8Array> {
    yield header;
    for (const { name, type, runs } of tensors) {
      for await (const run of runs()) {
        if (run instanceof Uint8Array) {
          yield run;
          continue;
        }
        for (let at = 0; at < run.length; at += CHUNK_VALUES) {
          yield narrow(quote(name), run.subarray(at, at + CHUNK_VALUES), type);
        }
      }
    }
  }
  return { size: header.length + end, chunks };
}

export async function gather(
  { size, chunks }: OutputFile,
  newArray = (count: number): Float32Array => new Float32Array(count),
): Promise<Uint8Array<ArrayBuffer>> {
  // The buffer must be the file and no more, for those who pass it on.
  const bytes = new Uint8Array(size % 4 === 0 ? (newArray(size / 4).buffer as ArrayBuffer) : new ArrayBuffer(size));
  let at = 0;
  for await (const chunk of chunks()) {
    bytes.set(chunk, at);
    at += chunk.length;
  }
  return bytes;
}
