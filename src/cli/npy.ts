/** NumPy's .npy format: float arrays are read in any width, byte order and axis order, and written as float32. */

import { type FileHandle, open } from 'node:fs/promises';
import { halfToFloat } from '../formats/half.js';
import type { Tensor } from '../index.js';
import { formatCount, formatShape } from './print.js';

const MAGIC = Buffer.from('\x93NUMPY', 'latin1');
const ZIP_MAGIC = Buffer.from('PK');
const HEADER_ALIGNMENT = 64;
// NumPy's own reader refuses a header of more than 10,000 bytes.
const MOST_HEADER_BYTES = 16_384;
const CHUNK_BYTES = 1 << 20;

type ReadValue = (view: DataView, offset: number, littleEndian: boolean) => number;

const readersBySize: Record<number, ReadValue> = {
  2: (view, offset, littleEndian) => halfToFloat(view.getUint16(offset, littleEndian)),
  4: (view, offset, littleEndian) => view.getFloat32(offset, littleEndian),
  8: (view, offset, littleEndian) => view.getFloat64(offset, littleEndian),
};

interface Header {
  readonly dims: number[];
  readonly valueBytes: number;
  readonly littleEndian: boolean;
  readonly columnMajor: boolean;
  readonly dataStart: number;
}

const startsWith = (bytes: Buffer, magic: Buffer): boolean => bytes.subarray(0, magic.length).equals(magic);

async function readStart(file: FileHandle): Promise<Buffer> {
  const { buffer, bytesRead } = await file.read(Buffer.alloc(MOST_HEADER_BYTES), 0, MOST_HEADER_BYTES, 0);
  return buffer.subarray(0, bytesRead);
}

async function withFile<T>(path: string, use: (file: FileHandle) => Promise<T>): Promise<T> {
  const file = await open(path);
  try {
    return await use(file);
  } catch (error) {
    throw new Error(`${path}: ${(error as Error).message}`, { cause: error });
  } finally {
    await file.close();
  }
}

function parseHeader(start: Buffer): Header {
  if (startsWith(start, ZIP_MAGIC)) throw new Error('expected one array from numpy.save, got an archive such as .npz');
  if (!startsWith(start, MAGIC) || start.length < 12) throw new Error('not a .npy file');
  const lengthBytes = start[6] === 1 ? 2 : 4;
  const dataStart = 8 + lengthBytes + start.readUIntLE(8, lengthBytes);
  const text = start.toString('latin1', 8 + lengthBytes, dataStart);
  const descr = /'descr':\s*('[^']*'|\[.*\])/.exec(text)?.[1];
  const order = /'fortran_order':\s*(True|False)/.exec(text)?.[1];
  const shape = /'shape':\s*\(([\d, L]*)\)/.exec(text)?.[1];
  if (dataStart > start.length || !descr || !order || shape === undefined) throw new Error('its header is damaged');
  const type = /^'([<>])f([248])'$/.exec(descr);
  if (!type) throw new Error(`expected float16, float32 or float64 values, got ${descr}. Save x.astype('float32')`);
  return {
    dims: (shape.match(/\d+/g) ?? []).map(Number),
    valueBytes: Number(type[2]),
    littleEndian: type[1] === '<',
    columnMajor: order === 'True',
    dataStart,
  };
}

/** Where the value that is stored at `index` in Fortran order belongs in row-major order. */
function rowMajorIndex(index: number, dims: readonly number[]): number {
  let rest = index;
  let place = 0;
  for (const size of dims) {
    place = place * size + (rest % size);
    rest = Math.floor(rest / size);
  }
  return place;
}

export const readNpy = (path: string): Promise<Tensor> =>
  withFile(path, async (file) => {
    const { dims, valueBytes, littleEndian, columnMajor, dataStart } = parseHeader(await readStart(file));
    const count = dims.reduce((product, size) => product * size, 1);
    const held = (await file.stat()).size - dataStart;
    if (held !== count * valueBytes) {
      const needed = formatCount(count * valueBytes);
      throw new Error(`shape ${formatShape(dims)} needs ${needed} bytes of values, but it has ${formatCount(held)}`);
    }
    const data = new Float32Array(count);
    const chunk = new DataView(new ArrayBuffer(CHUNK_BYTES));
    const readValue = readersBySize[valueBytes];
    for (let index = 0; index < count; ) {
      const { bytesRead } = await file.read(chunk, 0, CHUNK_BYTES, dataStart + index * valueBytes);
      if (bytesRead < valueBytes) throw new Error('it was cut short while being read');
      for (let offset = 0; offset + valueBytes <= bytesRead && index < count; offset += valueBytes, index++) {
        data[columnMajor ? rowMajorIndex(index, dims) : index] = readValue(chunk, offset, littleEndian);
      }
    }
    return { data, dims };
  });

export const isNpy = (path: string): Promise<boolean> =>
  withFile(path, async (file) => startsWith(await readStart(file), MAGIC));

/** The parts of a version 1 file, in order. */
export function encodeNpy({ data, dims }: Tensor): Uint8Array[] {
  const shape = dims.length === 1 ? `${dims[0]},` : dims.join(', ');
  const text = `{'descr': '<f4', 'fortran_order': False, 'shape': (${shape}), }`;
  const header = Buffer.alloc(Math.ceil((10 + text.length + 1) / HEADER_ALIGNMENT) * HEADER_ALIGNMENT, ' ');
  header.set([...MAGIC, 1, 0]);
  header.writeUInt16LE(header.length - 10, 8);
  header.write(text, 10);
  header.write('\n', header.length - 1);
  return [header, new Uint8Array(data.buffer, data.byteOffset, data.byteLength)];
}
