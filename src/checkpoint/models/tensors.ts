/** The tensors of one block: finds each matrix with its scales and bias, and knows which were left over. */

import type { StoredLinear, StoredMatrix } from '../../formats/stored.js';
import { weightTypes } from '../../formats/types.js';
import { transposed } from '../../formats/views.js';
import { elementCount, type TensorEntry } from '../containers/tensor.js';
import { CheckpointError, quote, quoteList } from '../error.js';
import { fp8Matrix, mxfp4Matrix, type ReadTensor, readFloats, type Slab, storedMatrix } from './matrices.js';
import { isQuantized, scaleTile } from './quantization.js';
import type { Settings } from './settings.js';

/** What the header says of a projection. Only `load` reads data, or minds whether we can run the type. */
export interface LinearPlan {
  readonly name: string;
  readonly type: string;
  readonly rows: number;
  readonly columns: number;
  readonly hasBias: boolean;
  load(read: ReadTensor): Promise<StoredLinear>;
}

/** Which matrix of a stack is meant. */
export interface Place {
  readonly index: number;
  readonly count: number;
}

type MatrixPlan = Omit<LinearPlan, 'hasBias' | 'load'> & { load(read: ReadTensor): Promise<StoredMatrix> };

/** OpenAI joins a packed tensor's name to its parts with a dot, and transformers with an underscore. */
export const packedName = (name: string, part: 'blocks' | 'scales'): string =>
  `${name}${name.endsWith('weight') ? '.' : '_'}${part}`;

export const sibling = (name: string, kind: string): string =>
  name.endsWith('weight') ? name.replace(/weight$/, kind) : `${name}_${kind}`;

/** Scales are not parameters, and a byte of packed codes is two. */
export function parameterCount({ name, dtype, shape }: TensorEntry): number {
  if (/(_scale(_inv)?|[._]scales)$/.test(name)) return 0;
  return elementCount(shape) * (dtype === 'U8' && /[._]blocks$/.test(name) ? 2 : 1);
}

/** A damaged header may give any number of axes. */
const formatShape = (shape: readonly number[]): string => `[${quoteList(shape)}]`;

export function wrongShape({ name, shape }: Pick<TensorEntry, 'name' | 'shape'>, expected: string): CheckpointError {
  return new CheckpointError(`tensor ${quote(name)} must have shape ${expected}, got ${formatShape(shape)}`);
}

/** `shape` is the tensor's own, but with packed codes counted as elements. */
function slabOf(tensor: TensorEntry, shape: readonly number[], place?: Place): Slab {
  // GGUF stores a matrix of one row as a vector.
  const [rows, columns, ...others] = place ? shape.slice(1) : shape.length === 1 ? [1, ...shape] : shape;
  if (!rows || !columns || others.length > 0 || (place && shape[0] !== place.count)) {
    throw wrongShape(tensor, place ? `[${place.count} experts, outputs, inputs]` : '[outputs, inputs]');
  }
  return { tensor, firstRow: (place?.index ?? 0) * rows, rows, columns };
}

export class BlockTensors {
  /** The tensors that have a place in the layer. */
  readonly used = new Set<TensorEntry>();
  private readonly byName: Map<string, TensorEntry>;
  private readonly passedOver = new Set<string>();
  private readonly floats = new Map<TensorEntry, Promise<Float32Array>>();

  constructor(
    readonly entries: readonly TensorEntry[],
    private readonly settings: Settings,
  ) {
    this.byName = new Map(entries.map((entry) => [entry.name, entry]));
  }

  has(name: string): boolean {
    return this.byName.has(name);
  }

  unused(): string[] {
    return this.entries
      .filter((entry) => !this.used.has(entry) && !this.passedOver.has(entry.name))
      .map(({ name }) => name);
  }

  linear(name: string, place?: Place, isTransposed = false): LinearPlan {
    const matrix = this.has(packedName(name, 'blocks'))
      ? this.mxfp4(name, place)
      : this.matrix(name, place, isTransposed);
    const biasName = sibling(name, 'bias');
    const bias = this.has(biasName) ? this.vector(biasName, matrix.rows, place) : undefined;
    const load = async (read: ReadTensor): Promise<StoredLinear> => ({
      weight: await matrix.load(read),
      bias: await bias?.(read),
    });
    return { ...matrix, hasBias: bias !== undefined, load };
  }

  vector(name: string, length: number, place?: Place): (read: ReadTensor) => Promise<Float32Array> {
    const tensor = this.take(name);
    const expected = place ? [place.count, length] : [length];
    if (`${tensor.shape}` !== `${expected}`) throw wrongShape(tensor, `[${expected.join(', ')}]`);
    return (read) => this.values(read, tensor, place);
  }

  private take(name: string): TensorEntry {
    const tensor = this.byName.get(name);
    if (!tensor) {
      const others = this.entries.length > 0 ? ` Beside it are ${quoteList([...this.byName.keys()])}.` : '';
      throw new CheckpointError(
        `the checkpoint has no tensor ${quote(name)}.${others} Pass \`tensors\` with its names.`,
      );
    }
    this.used.add(tensor);
    return tensor;
  }

  /** A stack's biases or scales are read once for all its experts. */
  private async values(read: ReadTensor, tensor: TensorEntry, place?: Place): Promise<Float32Array> {
    const pending = this.floats.get(tensor) ?? readFloats(read, tensor);
    this.floats.set(tensor, pending);
    const all = await pending;
    const length = all.length / (place?.count ?? 1);
    return place ? all.slice(place.index * length, (place.index + 1) * length) : all;
  }

  private matrix(name: string, place: Place | undefined, isTransposed: boolean): MatrixPlan {
    const tensor = this.take(name);
    const slab = slabOf(tensor, tensor.shape, place);
    if (tensor.dtype === 'F8_E4M3' && !isTransposed) return this.fp8(slab, place);
    const [rows, columns] = isTransposed ? [slab.columns, slab.rows] : [slab.rows, slab.columns];
    const load = async (read: ReadTensor): Promise<StoredMatrix> =>
      isTransposed ? transposed(storedMatrix(read, slab)) : storedMatrix(read, slab);
    return { name, type: tensor.dtype.toLowerCase(), rows, columns, load };
  }

  private fp8(slab: Slab, place?: Place): MatrixPlan {
    const { tensor, rows, columns } = slab;
    const { name } = tensor;
    // It says how an engine may round its inputs, and we do not round them.
    this.passedOver.add(sibling(name, 'input_scale'));
    // Despite its name, `_scale_inv` multiplies too.
    const scaleName = this.has(`${name}_scale`) ? `${name}_scale` : `${name}_scale_inv`;
    // With no scheme and no scales, the weights were only cast.
    const scales = this.has(scaleName) || isQuantized(this.settings) ? this.take(scaleName) : undefined;
    if (scales && place && scales.shape[0] !== place.count) throw wrongShape(scales, `[${place.count} experts, …]`);
    const load = async (read: ReadTensor): Promise<StoredMatrix> => {
      if (!scales) return fp8Matrix(read, slab, { values: Float32Array.of(1), tile: [rows, columns] });
      const tile = scaleTile(this.settings, scales, scales.shape.slice(place ? 1 : 0), [rows, columns]);
      return fp8Matrix(read, slab, { values: await this.values(read, scales, place), tile });
    };
    return { name, type: 'fp8', rows, columns, load };
  }

  private mxfp4(name: string, place?: Place): MatrixPlan {
    const codes = this.take(packedName(name, 'blocks'));
    const exponents = this.take(packedName(name, 'scales'));
    const { blockSize } = weightTypes.mxfp4;
    if (codes.dtype !== 'U8' || (exponents.dtype !== 'U8' && exponents.dtype !== 'F8_E8M0')) {
      const found = quoteList([codes.dtype, exponents.dtype]);
      throw new CheckpointError(`the MXFP4 blocks and scales of ${quote(name)} must be U8, got ${found}`);
    }
    const expected = [...exponents.shape, blockSize / 2];
    if (`${codes.shape}` !== `${expected}`) throw wrongShape(codes, formatShape(expected));
    const slab = slabOf(codes, [...exponents.shape.slice(0, -1), (exponents.shape.at(-1) ?? 0) * blockSize], place);
    const { rows, columns } = slab;
    return { name: codes.name, type: 'mxfp4', rows, columns, load: async (read) => mxfp4Matrix(read, slab, exponents) };
  }
}
