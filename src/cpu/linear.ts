/** The CPU's one primitive: a packed linear map, whose sums go through a pluggable epilogue. */

import { partsOf, type StoredLinear, type StoredProjections } from '../formats/stored.js';
import type { Engine } from './engine.js';
import { type ActivationFormat, activationFormat, type Compute } from './kernels/activations.js';
import type { ConvertibleType } from './kernels/convert.js';
import { BLOCK, blocksIn } from './layout.js';
import { type Block, floatsOf } from './machines/machine.js';
import { type PackedMatrix, packedBytes, packMatrix, widenedMatrix } from './matrix.js';
import { Slabs } from './slabs.js';

export interface Linear extends PackedMatrix {
  /** How its input is rounded and held. */
  readonly format: ActivationFormat;
  readonly bias?: Block;
  /** For a map that is another turned around, that one. `layout` is then of the slices that it is unpacked to. */
  readonly turns?: PackedMatrix;
}

export interface Precision {
  readonly dtype?: ConvertibleType;
  readonly compute?: Compute;
}

/** Maps of the same form are planned alike, but for the blocks that hold them. */
export const formOf = (linears: readonly Linear[]): string =>
  linears.map(({ layout, outputs, bias }) => `${layout.name} ${outputs} ${!!bias}`).join();

export const blocksOf = (linears: readonly Linear[]): Block[] =>
  linears.flatMap(({ block, bias }) => (bias ? [block, bias] : [block]));

export function widenedLinear(engine: Engine, linear: Omit<Linear, 'format'>, check: () => void): StoredLinear {
  const { bias, outputs } = linear;
  return { weight: widenedMatrix(engine, linear, check), bias: bias && floatsOf(bias, outputs).slice() };
}

/** Everything that one layer holds. */
export class LinearSet {
  private readonly blocks: Block[] = [];

  private readonly slabs: Slabs;

  constructor(readonly engine: Engine) {
    this.slabs = new Slabs(engine.machine);
  }

  get bytes(): number {
    return this.blocks.reduce((sum, block) => sum + block.bytes.length, 0);
  }

  /** Refuses blocks that could never be held, before any time goes into packing them. */
  checkRoom(blocks: readonly StoredProjections[], { dtype }: Precision): void {
    const bytes = blocks.flatMap(partsOf).reduce((sum, [, { weight }]) => sum + packedBytes(weight, dtype), 0);
    this.engine.machine.checkRoom?.(bytes);
  }

  keep(values: Float32Array): Block {
    // Whole blocks, so that an optimiser can treat it as it does a matrix.
    const block = this.engine.machine.allocate(4 * BLOCK * blocksIn(values.length));
    this.blocks.push(block);
    block.bytes.fill(0);
    floatsOf(block, values.length).set(values);
    return block;
  }

  async add({ weight, bias }: StoredLinear, { dtype, compute }: Precision): Promise<Linear> {
    const matrix = await packMatrix(this.engine, weight, dtype, this.slabs);
    this.blocks.push(matrix.block);
    const format = activationFormat(
      this.engine.target,
      matrix.layout,
      compute ?? (matrix.layout.codes ? 'int8' : 'f32'),
    );
    return { ...matrix, format, bias: bias && this.keep(bias) };
  }

  free(): void {
    for (const block of this.blocks.splice(0)) block.free();
    this.slabs.free();
  }
}
