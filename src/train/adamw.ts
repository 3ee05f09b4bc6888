import type { Engine } from '../cpu/engine.js';
import { LinearSet } from '../cpu/linear.js';
import { clipFactor } from '../cpu/moments.js';
import { runProgram } from '../cpu/pass.js';
import type { Program } from '../cpu/pool/program.js';
import { checkKeys, describe } from '../layers/check.js';
import { internalsOf } from '../layers/dense.js';
import type { FFN, Optimizer } from '../layers/types.js';
import type { Training } from '../layers/vjp.js';
import { Member } from './member.js';
import { type AdamWOptions, type Settings, type StepOptions, settingsOf, stepOptionsOf } from './options.js';
import type { AdamWState, LayerState } from './types.js';

function trainingsOf(layers: readonly FFN[]): Training[] {
  if (!Array.isArray(layers) || layers.length === 0) {
    throw new TypeError(`layers must be an array of one or more layers, got ${describe(layers)}`);
  }
  return Array.from(layers, (layer, i) => {
    const training = internalsOf(layer, `layers[${i}]`).training('AdamW');
    const { frozenType } = training.trainer();
    if (frozenType) {
      throw new TypeError(
        `layers[${i}] must hold f32, f16 or bf16 weights, got ${frozenType}; load it with dtype: 'f32' to train it`,
      );
    }
    if (layers.indexOf(layer) < i)
      throw new TypeError(`layers must differ, got layers[${layers.indexOf(layer)}] again as layers[${i}]`);
    return training;
  });
}

/** All or none, so that a caller who is short of memory gets back what was taken. */
function membersOf(trainings: readonly Training[]): Member[] {
  const members: Member[] = [];
  try {
    for (const training of trainings) members.push(new Member(training));
    return members;
  } catch (error) {
    for (const { moments } of members) moments.free();
    throw error;
  }
}

/** AdamW as PyTorch defines it. Weights of 16 bits get float32 masters, from which each step rounds them. */
export class AdamW implements Optimizer, Disposable {
  #settings: Settings;
  #members?: readonly Member[];

  constructor(layers: readonly FFN[], options: AdamWOptions = {}) {
    this.#settings = settingsOf(options);
    this.#members = membersOf(trainingsOf(layers));
    for (const { training, accumulator } of this.#members) training.accumulators.set(this, accumulator);
  }

  #live(): readonly Member[] {
    if (!this.#members) throw new Error('the optimiser has been disposed');
    for (const { training } of this.#members) training.trainer();
    return this.#members;
  }

  /** Runs `work` after the earlier async calls of all the layers, and before their later ones. */
  async #exclusively<T>(changes: boolean, work: (members: readonly Member[]) => Promise<T>): Promise<T> {
    const members = this.#live();
    let waiting = members.length;
    let start = (): void => {};
    const result = new Promise<void>((resolve) => {
      start = resolve;
    }).then(() => {
      for (const { training } of members) training.trainer();
      return work(members);
    });
    const arrive = (): Promise<T> => {
      if (--waiting === 0) start();
      return result;
    };
    await Promise.allSettled(members.map(({ training }) => training.queue.add(arrive, changes)));
    return result;
  }

  /** The programs of a step. Each is run before the next is asked for. */
  *#programs(members: readonly Member[], settings: Settings): Iterable<[Engine, Program]> {
    const states = members.map(({ accumulator }) => accumulator.state);
    for (const { accumulator } of members) accumulator.state = 'empty';
    const unchanged = 'the gradients were dropped and no weight changed';
    if (states.includes('torn')) throw new Error(`a backward call failed part of the way through, so ${unchanged}`);
    // As in PyTorch, a layer with no gradient does not decay, and its steps are not counted.
    const gathered = members.filter((_, i) => states[i] === 'gathered');
    let clip = 1;
    if (settings.clipNorm !== undefined) {
      for (const { moments } of gathered) yield [moments.engine, moments.squaresProgram()];
      const norm = Math.sqrt(gathered.reduce((sum, { moments }) => sum + moments.sumOfSquares(), 0));
      if (!Number.isFinite(norm)) throw new RangeError(`the gradients' norm is ${norm}, so ${unchanged}`);
      clip = clipFactor(norm, settings.clipNorm);
    }
    for (const member of gathered) yield [member.moments.engine, member.update(settings, clip)];
  }

  /** Applies and clears what `backward(dy, { into })` gathered. */
  async step(options: StepOptions = {}): Promise<void> {
    const given = stepOptionsOf(options);
    return this.#exclusively(true, async (members) => {
      for (const [engine, program] of this.#programs(members, { ...this.#settings, ...given }))
        await runProgram(engine, program);
    });
  }

  stepSync(options: StepOptions = {}): void {
    const given = stepOptionsOf(options);
    const members = this.#live();
    if (!members.every(({ training }) => training.queue.idle)) {
      throw new Error('stepSync cannot run while a layer has async calls; await those first');
    }
    for (const [engine, program] of this.#programs(members, { ...this.#settings, ...given }))
      engine.pool.runSync(program);
  }

  /** A copy of the optimiser's state. */
  state(): Promise<AdamWState> {
    return this.#exclusively(false, async (members) => {
      const layers: LayerState[] = [];
      for (const member of members) layers.push(await member.state());
      return { options: structuredClone(this.#settings), layers };
    });
  }

  /** Takes over a state whole or not at all, and sets the layers' weights from its masters. */
  async restore(state: AdamWState): Promise<void> {
    checkKeys('state', state, ['options', 'layers']);
    const [settings, { layers }] = [settingsOf(state.options), state];
    const { length } = this.#live();
    if (!Array.isArray(layers) || layers.length !== length) {
      const got = Array.isArray(layers) ? layers.length : describe(layers);
      throw new RangeError(`state.layers must have one entry for each of the ${length} layers, got ${got}`);
    }
    const checked = this.#live().map((member, i) => member.checkState(`state.layers[${i}]`, layers[i]));
    return this.#exclusively(true, async (members) => {
      const spares = members.map(({ moments }) => new LinearSet(moments.engine));
      try {
        const commits: (() => void)[] = [];
        for (const [i, member] of members.entries()) commits.push(await member.stage(checked[i], spares[i]));
        for (const commit of commits) commit();
        this.#settings = settings;
      } finally {
        for (const spare of spares) spare.free();
      }
    });
  }

  /** Frees the optimiser's memory, once the calls already made have ended. The layers keep their weights. */
  dispose(): void {
    for (const { training, moments } of this.#members ?? []) {
      training.accumulators.delete(this);
      training.queue.afterCalls(() => moments.free());
    }
    this.#members = undefined;
  }

  [Symbol.dispose](): void {
    this.dispose();
  }
}
