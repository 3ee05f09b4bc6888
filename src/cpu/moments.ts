/** AdamW's arrays for some linear maps. They lie as the maps' packed weights do, so a step moves nothing. */

import type { FloatType } from '../formats/narrow.js';
import type { Engine } from './engine.js';
import { adamwKernel, FACTORS, type Factors, squaresKernel } from './kernels/adamw.js';
import { convertKernel } from './kernels/convert.js';
import { BLOCK, blocksIn, layoutOf, PANEL_VECTORS } from './layout.js';
import type { Linear } from './linear.js';
import { type Block, floatsOf } from './machines/machine.js';
import { type Program, ProgramWriter, type Step } from './pool/program.js';

/** A matrix in panels, or a vector, padded with zeros to whole blocks. */
export interface Parameter {
  readonly weights: Block;
  readonly type: FloatType;
  readonly count: number;
  /** Divides `count`, and is a whole number of records if the type has 16 bits. */
  readonly unit: number;
}

const vectorParameter = (weights: Block): Parameter => ({
  weights,
  type: 'f32',
  count: weights.bytes.length / 4,
  unit: BLOCK,
});

export function parametersOf({ block, layout, outputs, records, bias }: Linear): Parameter[] {
  const unit = BLOCK * BLOCK;
  const matrix = {
    weights: block,
    type: layout.name as FloatType,
    count: unit * records * blocksIn(outputs),
    unit,
  };
  return bias ? [matrix, vectorParameter(bias)] : [matrix];
}

export const MOMENT_ARRAYS = ['master', 'mean', 'variance'] as const;
export type ArrayName = (typeof MOMENT_ARRAYS)[number] | 'gradient';

export interface Hyperparameters {
  readonly lr: number;
  readonly betas: readonly [number, number];
  readonly eps: number;
  readonly weightDecay: number;
}

/** PyTorch's rule, for the step of this number, counted from 1. */
function factorsOf(
  { lr, betas: [beta1, beta2], eps, weightDecay }: Hyperparameters,
  step: number,
  clip: number,
): Factors {
  return {
    clip,
    decay: 1 - lr * weightDecay,
    meanRate: 1 - beta1,
    beta2,
    varianceRate: 1 - beta2,
    correction: 1 / Math.sqrt(1 - beta2 ** step),
    eps,
    stepSize: -lr / (1 - beta1 ** step),
  };
}

/** What PyTorch's `clip_grad_norm_` multiplies gradients by. */
export const clipFactor = (norm: number, most: number): number => Math.min(1, most / (norm + 1e-6));

// Rough speeds of one core. They only size the tasks.
const UPDATED_PER_NANOSECOND = 2;
const SQUARED_PER_NANOSECOND = 10;

export class Moments {
  /** By the block of the weights. Float32 weights are their own masters. */
  private readonly arrays = new Map<Block, Record<ArrayName, Block>>();
  private readonly owned: Block[] = [];
  private readonly factors: Block;
  private readonly squares: Block;
  private readonly programs: { update?: Program; squares?: Program } = {};

  constructor(
    readonly engine: Engine,
    private readonly threads: number,
    private readonly parameters: readonly Parameter[],
  ) {
    const allocate = (count: number, cleared?: boolean): Block =>
      this.owned[this.owned.push(engine.machine.allocate(4 * count, cleared)) - 1];
    try {
      for (const { weights, type, count } of parameters) {
        const [mean, variance, gradient] = [allocate(count, true), allocate(count, true), allocate(count)];
        // Passes write all of a matrix's gradient, and leave a vector's padding alone.
        floatsOf(gradient, count).fill(0, -BLOCK);
        this.arrays.set(weights, { master: type === 'f32' ? weights : allocate(count), mean, variance, gradient });
      }
      this.factors = allocate(FACTORS.length);
      this.squares = allocate(parameters.reduce((sum, { count, unit }) => sum + count / unit, 0));
    } catch (error) {
      this.free();
      throw error;
    }
  }

  array(name: ArrayName, weights: Block): Block {
    return (this.arrays.get(weights) as Record<ArrayName, Block>)[name];
  }

  /** Makes the masters equal to the weights, or rounds the weights from the masters. */
  copy(to: 'master' | 'weights'): void {
    const recordValues = BLOCK * PANEL_VECTORS * this.engine.target.lanes;
    for (const { weights, type, count } of this.parameters.filter(({ type }) => type !== 'f32')) {
      const [master, records] = [this.array('master', weights), count / recordValues];
      if (to === 'master')
        this.engine.runOnce(convertKernel(layoutOf(type), 'f32'), { from: weights, to: master, records }, 1);
      else this.engine.runOnce(convertKernel(layoutOf('f32'), type), { from: master, to: weights, records }, 1);
    }
  }

  private program(step: (writer: ProgramWriter, parameter: Parameter) => Step): Program {
    const writer = new ProgramWriter(this.threads);
    writer.stage(this.parameters.map((parameter) => step(writer, parameter)));
    return writer.finish();
  }

  /** Run it, and then ask for `sumOfSquares`. */
  squaresProgram(): Program {
    let sums = this.squares.address;
    this.programs.squares ??= this.program((writer, { weights, count, unit }) => {
      const call = this.engine.call(writer, squaresKernel, {
        values: this.array('gradient', weights),
        length: unit,
        sums,
      });
      const units = count / unit;
      sums += 4 * units;
      return { calls: [call], units, unitSize: 1, maxUnits: units, unitNanoseconds: unit / SQUARED_PER_NANOSECOND };
    });
    return this.programs.squares;
  }

  sumOfSquares(): number {
    let total = 0;
    for (const sum of floatsOf(this.squares, this.squares.bytes.length / 4)) total += sum;
    return total;
  }

  /** Valid until this is called again. */
  updateProgram(settings: Hyperparameters, step: number, clip: number): Program {
    const factors = factorsOf(settings, step, clip);
    floatsOf(this.factors, FACTORS.length).set(FACTORS.map((name) => factors[name]));
    this.programs.update ??= this.program((writer, { weights, type, count, unit }) => {
      const args = { ...(this.arrays.get(weights) as Record<ArrayName, Block>), weights, factors: this.factors };
      const [calls, units] = [[this.engine.call(writer, adamwKernel(type), args)], count / unit];
      return { calls, units, unitSize: unit, maxUnits: units, unitNanoseconds: unit / UPDATED_PER_NANOSECOND };
    });
    return this.programs.update;
  }

  free(): void {
    for (const block of this.owned.splice(0)) block.free();
  }
}
