/** A matrix in panels: packed from stored rows a band at a time, and read back the same way. */

import { type FloatType, INFINITIES } from '../formats/narrow.js';
import type { StoredMatrix } from '../formats/stored.js';
import { rowBytes, type TypeName, weightTypes } from '../formats/types.js';
import type { Engine } from './engine.js';
import { letEventsRun } from './host.js';
import type { ConvertibleType } from './kernels/convert.js';
import { PACK_OVERREAD, packKernel } from './kernels/pack.js';
import { unpackKernel } from './kernels/unpack.js';
import { BLOCK, blocksIn, bytesPerOutput, type Layout, layoutOf, PANEL_VECTORS } from './layout.js';
import type { Block, Machine } from './machines/machine.js';

export interface PackedMatrix {
  readonly layout: Layout;
  readonly outputs: number;
  readonly inputs: number;
  readonly records: number;
  readonly outputBytes: number;
  readonly block: Block;
}

/** Small enough to be packed while it is still in cache, and large enough to hide the cost of asking for it. */
const BAND_BYTES = 1 << 20;
/** The most that a typed array holds in Node 20, less room to align it. */
const MAX_MATRIX_BYTES = 2 ** 32 - 2 ** 22;

const bandRows = (rows: number, stride: number): number =>
  BLOCK * Math.min(blocksIn(rows), Math.max(1, Math.floor(BAND_BYTES / (BLOCK * stride))));

/** Pads rows with zeros to whole blocks, in place. Zero bytes are zero weights in every type. */
function padBand(band: Uint8Array, rows: number, stored: number, padded: number): void {
  band.fill(0, rows * padded, BLOCK * blocksIn(rows) * padded);
  for (let row = rows - 1; row >= 0 && padded > stored; row--) {
    band.copyWithin(row * padded, row * stored, (row + 1) * stored);
    band.fill(0, row * padded + stored, (row + 1) * padded);
  }
}

/** New pages cost more than packing does, so each machine keeps two blocks of a band's usual size. */
const spareStages = new WeakMap<Machine, Block[]>();

async function withStage<T>(machine: Machine, bytes: number, use: (stage: Block) => Promise<T>): Promise<T> {
  const spares = (bytes <= BAND_BYTES && spareStages.get(machine)) || [];
  if (bytes <= BAND_BYTES) spareStages.set(machine, spares);
  const stage = spares.pop() ?? machine.allocate(Math.max(bytes, BAND_BYTES) + PACK_OVERREAD);
  try {
    return await use(stage);
  } finally {
    if (bytes <= BAND_BYTES && spares.length < 2) spares.push(stage);
    else stage.free();
  }
}

/** Gives `use` the rows a band at a time, padded to whole blocks both ways. The next band is read meanwhile. */
function eachBand(
  machine: Machine,
  matrix: StoredMatrix,
  use: (band: { rows: number; rowBytes: number }, first: number, count: number) => void,
): Promise<void> {
  const { type, rows, columns } = matrix;
  const [stored, padded] = [rowBytes(type, columns), rowBytes(type, BLOCK * blocksIn(columns))];
  const band = bandRows(rows, padded);
  const count = (first: number): number => Math.min(band, rows - first);

  async function through(...stages: Block[]): Promise<void> {
    const stage = (first: number): Block => stages[(first / band) % 2];
    const read = async (first: number): Promise<void> => {
      if (first < rows) await matrix.read(first, count(first), stage(first).bytes.subarray(0, count(first) * stored));
    };
    const give = async (first: number): Promise<void> => {
      padBand(stage(first).bytes, count(first), stored, padded);
      use({ rows: stage(first).address, rowBytes: padded }, first, count(first));
    };
    await read(0);
    for (let first = 0; first < rows; first += band) {
      // Both must have ended before a failure frees the memory that they write to.
      for (const result of await Promise.allSettled([read(first + band), give(first)])) {
        if (result.status === 'rejected') throw result.reason;
      }
      await letEventsRun();
    }
  }
  return withStage(machine, band * padded, (even) =>
    rows > band ? withStage(machine, band * padded, (odd) => through(even, odd)) : through(even),
  );
}

/** Throws if the matrix cannot be held. */
export function packedBytes({ rows, columns, type: stored }: StoredMatrix, dtype?: ConvertibleType): number {
  const { blockSize } = weightTypes[stored];
  // Packing takes whole blocks, and would otherwise write past the matrix.
  if (blockSize > BLOCK && columns % blockSize)
    throw new RangeError(`a ${stored} matrix must have a multiple of ${blockSize} columns, got ${columns}`);
  const type = dtype ?? stored;
  const bytes = BLOCK * blocksIn(rows) * bytesPerOutput(layoutOf(type), blocksIn(columns));
  if (bytes <= MAX_MATRIX_BYTES) return bytes;
  throw new RangeError(`a matrix must be under 4 GiB, got ${rows} × ${columns} in ${type}, which is ${bytes} bytes`);
}

export async function packMatrix(
  engine: Engine,
  source: StoredMatrix,
  dtype?: ConvertibleType,
  memory: Pick<Machine, 'allocate'> = engine.machine,
): Promise<PackedMatrix> {
  const { rows, columns, transposeOf } = source;
  const type: TypeName = dtype ?? source.type;
  const layout = layoutOf(type);
  const records = blocksIn(columns);
  const outputBytes = bytesPerOutput(layout, records);
  const bytes = packedBytes(source, dtype);

  const kernel = packKernel(source.type, type === source.type ? undefined : dtype, !!transposeOf);
  const block = memory.allocate(bytes);
  try {
    await eachBand(engine.machine, transposeOf ?? source, (band, first, count) => {
      // A band of a transposed matrix is a run of records in every panel.
      const [outputs, blocks, offset] = transposeOf
        ? [rows, blocksIn(count), blocksIn(first) * layout.record.bytes * PANEL_VECTORS * engine.target.lanes]
        : [count, records / layoutOf(source.type).recordsPerHeader, first * outputBytes];
      const panels = block.address + offset;
      engine.runOnce(kernel, { ...band, blocks, panels, outputBytes }, BLOCK * blocksIn(outputs));
    });
  } catch (error) {
    block.free();
    throw error;
  }
  return { layout, outputs: rows, inputs: columns, records, outputBytes, block };
}

/**
 * The weights as float32 rows, for bands that start at a whole block.
 * `check` is called after every wait, and throws if the matrix is gone.
 */
export function widenedMatrix(engine: Engine, matrix: PackedMatrix, check: () => void): StoredMatrix {
  const { layout, outputs, inputs, records, outputBytes, block } = matrix;
  function readAs(type: FloatType, firstRow: number, count: number, into: Uint8Array): Promise<boolean> {
    const [stored, padded] = [rowBytes(type, inputs), rowBytes(type, BLOCK * records)];
    const band = bandRows(count, padded);
    return withStage(engine.machine, band * padded, async ({ address, bytes }) => {
      const largest = new Int32Array(bytes.buffer, bytes.byteOffset + band * padded, 1);
      for (let first = 0; first < count; first += band) {
        check();
        const rows = Math.min(band, count - first);
        const panels = block.address + (firstRow + first) * outputBytes;
        const args = { panels, records, rows: address, largest: address + band * padded };
        engine.runOnce(unpackKernel(layout, type), args, rows);
        if (type !== 'f32' && largest[0] >= INFINITIES[type]) return false;
        for (let row = 1; row < rows && padded > stored; row++) {
          bytes.copyWithin(row * stored, row * padded, row * padded + stored);
        }
        into.set(bytes.subarray(0, rows * stored), first * stored);
        await letEventsRun();
      }
      return true;
    });
  }
  async function read(firstRow: number, count: number, into: Uint8Array): Promise<void> {
    await readAs('f32', firstRow, count, into);
  }
  return { type: 'f32', rows: outputs, columns: inputs, read, readNarrowed: readAs };
}
