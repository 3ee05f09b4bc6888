/** One layer as its optimiser holds it. */

import { BLOCK, layoutOf } from '../cpu/layout.js';
import { type Linear, type LinearSet, widenedLinear } from '../cpu/linear.js';
import { type ArrayName, type Hyperparameters, MOMENT_ARRAYS, Moments, parametersOf } from '../cpu/moments.js';
import type { Program } from '../cpu/pool/program.js';
import { Accumulator, type Companion } from '../cpu/sinks.js';
import {
  mapProjections,
  type Projections,
  partsOf,
  type StoredLinear,
  type StoredProjections,
} from '../formats/stored.js';
import { readWeights } from '../layers/arrays.js';
import { checkInteger, checkKeys, required } from '../layers/check.js';
import type { Weights } from '../layers/types.js';
import type { Training } from '../layers/vjp.js';
import { givenProjections } from '../layers/weights.js';
import type { LayerState } from './types.js';

interface CheckedState {
  readonly steps: number;
  readonly arrays: readonly [ArrayName, StoredProjections][];
}

/** A step would take the root of a negative one. NaN may be what a run that diverged really held. */
export function checkVariance(name: string, values: Float32Array): void {
  for (let i = 0; i < values.length; i++) {
    if (values[i] < 0) throw new RangeError(`${name} must have no value below 0, got ${values[i]}`);
  }
}

/** A matrix is checked a band at a time, as it is packed. */
function asVariance(name: string, { weight, bias }: StoredLinear): StoredLinear {
  if (bias) checkVariance(`${name}Bias`, bias);
  async function read(first: number, count: number, into: Uint8Array): Promise<void> {
    await weight.read(first, count, into);
    checkVariance(name, new Float32Array(into.buffer, into.byteOffset, into.length / 4));
  }
  return { weight: { ...weight, read }, bias };
}

const describeShapes = (projections: Projections<[rows: number, columns: number, bias: unknown]>): string =>
  partsOf(projections)
    .map(([part, [rows, columns, bias]]) => `${part} ${rows} × ${columns}${bias ? ' with a bias' : ''}`)
    .join(', ');

export const shapesOf = (stored: StoredProjections): string =>
  describeShapes(mapProjections(stored, ({ weight, bias }) => [weight.rows, weight.columns, bias]));

export class Member {
  steps = 0;
  readonly moments: Moments;
  readonly accumulator: Accumulator;
  /** The version of the weights that the masters round to. Another optimiser may have moved on from it. */
  private version = -1;

  constructor(readonly training: Training) {
    const { engine, threads, block } = training.trainer();
    this.moments = new Moments(engine, threads, block.linears.flatMap(parametersOf));
    this.accumulator = new Accumulator(mapProjections(block, (linear) => this.companion('gradient', linear)));
  }

  private companion(name: ArrayName, { block, bias }: Linear): Companion {
    return { block: this.moments.array(name, block), bias: bias && this.moments.array(name, bias) };
  }

  private refreshMasters(): void {
    if (this.version !== this.training.version) this.moments.copy('master');
    this.version = this.training.version;
  }

  /** Counts the step as made, and returns the program that makes it. */
  update(settings: Hyperparameters, clip: number): Program {
    this.refreshMasters();
    const program = this.moments.updateProgram(settings, this.steps + 1, clip);
    this.steps++;
    this.version = ++this.training.version;
    return program;
  }

  async state(): Promise<LayerState> {
    const { engine, block } = this.training.trainer();
    this.refreshMasters();
    const read = (name: ArrayName): Promise<Weights> =>
      readWeights(
        mapProjections(block, (linear) => {
          const floats = { layout: layoutOf('f32'), outputBytes: 4 * BLOCK * linear.records };
          return widenedLinear(
            engine,
            { ...linear, ...floats, ...this.companion(name, linear) },
            this.training.trainer,
          );
        }),
      );
    return {
      steps: this.steps,
      master: await read('master'),
      mean: await read('mean'),
      variance: await read('variance'),
    };
  }

  checkState(name: string, state: LayerState): CheckedState {
    const { block } = this.training.trainer();
    checkKeys(name, state, ['steps', ...MOMENT_ARRAYS]);
    const { steps } = state;
    checkInteger(`${name}.steps`, required(steps), 0, Number.MAX_SAFE_INTEGER);
    const expected = describeShapes(mapProjections(block, ({ outputs, inputs, bias }) => [outputs, inputs, bias]));
    const arrays = MOMENT_ARRAYS.map((array): [ArrayName, StoredProjections] => {
      const stored = givenProjections(`${name}.${array}`, state[array]);
      const got = shapesOf(stored);
      if (got !== expected)
        throw new RangeError(`${name}.${array} must have ${expected}, as its layer does, got ${got}`);
      if (array !== 'variance') return [array, stored];
      return [array, mapProjections(stored, (linear, part) => asVariance(`${name}.variance.${part}`, linear))];
    });
    return { steps, arrays };
  }

  /** Packs a state aside, which may fail. What it returns puts the state in place. */
  async stage({ steps, arrays }: CheckedState, spare: LinearSet): Promise<() => void> {
    const { block } = this.training.trainer();
    const copies: [to: Companion, from: Companion][] = [];
    for (const [array, stored] of arrays) {
      for (const [part, linear] of partsOf(stored)) {
        copies.push([this.companion(array, block[part] as Linear), await spare.add(linear, {})]);
      }
    }
    return () => {
      for (const [to, from] of copies) {
        to.block.bytes.set(from.block.bytes);
        if (from.bias) to.bias?.bytes.set(from.bias.bytes);
      }
      this.moments.copy('weights');
      this.steps = steps;
      this.version = ++this.training.version;
      this.accumulator.state = 'empty';
    };
  }
}
