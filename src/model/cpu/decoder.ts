/** Runs a packed decoder on sequences of token ids. Arguments arrive checked, and calls come one at a time. */

import type { Check } from '../../backend.js';
import { unwrittenFloats } from '../../cpu/arrays.js';
import { FeedForward } from '../../cpu/block.js';
import type { Engine } from '../../cpu/engine.js';
import { letEventsRun } from '../../cpu/host.js';
import { formOf, type LinearSet } from '../../cpu/linear.js';
import { type Block, floatsOf } from '../../cpu/machines/machine.js';
import { cached, type Pass, runAsync } from '../../cpu/pass.js';
import { ASYNC, type LaneIndex, SYNC } from '../../cpu/pool/board.js';
import type { Place, Program } from '../../cpu/pool/program.js';
import { PAGE_POSITIONS, slotOf } from '../kernels/cache.js';
import { TOTAL_BLOCK } from '../kernels/softmax.js';
import type { Distribution } from '../sampling.js';
import { DecoderPlanner, reachOf } from './planner.js';
import { BatchState, MAX_BATCH_TOKENS, type Sequence } from './state.js';
import { linearsOf, memoryOf, type PackedDecoder, type PackedLayer } from './weights.js';

/** Adds up the time spent in feed-forward blocks. */
export interface Stopwatch {
  milliseconds: number;
}

/** Logits for some tokens, good until the next call. `totals` has each token's peak and its sum of exp(logit − peak). */
interface Scores {
  /** Counted from the first token that was given. */
  readonly first: number;
  readonly logits: Float32Array;
  readonly totals: Float32Array;
}

/** `length` is that of the sequence with the tokens in it, for a program that attends. */
type Programs = (tokens: number, length?: number) => Program;

interface LayerPrograms {
  readonly attend: Programs;
  readonly feedForward: Programs;
  /** The addresses that those leave open. */
  readonly attached: readonly number[];
  readonly mixture?: Pass;
}

/** A program that would take one thread longer than this is left to the workers, and the event loop goes on. */
const LONGEST_INLINE_NANOSECONDS = 16e6;
/** Logits are made for as many tokens at a time as fit in this. */
const LOGIT_BYTES = 24 << 20;
/** A larger model gains nothing from one program for a step, and with many threads its schedule would not fit. */
const LARGEST_WHOLE_STEP_BYTES = 2 ** 33;
/** Of 1 / temperature. Neither ∞ nor 0, so that no weight is NaN. */
const [SHARPEST, FLATTEST] = [1e38, 1e-30];

export function checkFinite(sum: number): void {
  if (Number.isFinite(sum)) return;
  throw new Error('the model gave a logit that is not finite: its weights are damaged, or too large for their type');
}

export class Decoder {
  private readonly engine: Engine;
  private readonly state: BatchState;
  private readonly logits: Block;
  private readonly logitRows: number;
  /** Those of the softmax kernels. */
  private readonly settings: Block;
  private readonly sparePages: Block[] = [];

  private readonly embed: Programs;
  private readonly layers: readonly LayerPrograms[];
  private readonly unembed: Programs;
  private readonly totalBlocks: Programs;
  /** Every part in one program, for a model with no mixture. */
  private readonly step?: { readonly programs: Programs; readonly attached: readonly number[] };
  private readonly pageBytes: number;

  constructor(
    private readonly set: LinearSet,
    threads: number,
    private readonly model: PackedDecoder,
    private readonly check: Check,
  ) {
    const { vocabularySize, keyValueHeads } = model.shape;
    const { engine } = set;
    const layerBytes = keyValueHeads * slotOf(engine.target, model.cache).bytes;
    this.engine = engine;
    this.pageBytes = model.layers.length * layerBytes;
    this.state = new BatchState(engine.machine, model);
    this.logitRows = Math.min(MAX_BATCH_TOKENS, Math.ceil(LOGIT_BYTES / (4 * vocabularySize)));
    this.logits = engine.machine.allocate(
      4 * (this.logitRows * (vocabularySize + 2) + Math.ceil(vocabularySize / TOTAL_BLOCK)),
    );
    this.settings = engine.machine.allocate(8);

    const programs = (write: (planner: DecoderPlanner) => void): Programs => {
      const byReach = new Map<number, (tokens: number) => Program[]>();
      return (tokens, length = 0) => {
        const reach = reachOf(length);
        const plan = (count: number): Program => {
          const planner = new DecoderPlanner(engine, threads, model, this.state, count, reach);
          write(planner);
          return planner.finish();
        };
        const byTokens = byReach.get(reach) ?? cached(plan);
        byReach.set(reach, byTokens);
        return byTokens(tokens)[0];
      };
    };
    const forForm = (layer: PackedLayer): Pick<LayerPrograms, 'attend' | 'feedForward'> => ({
      attend: programs((planner) => planner.attend(layer, planner.attach(layer))),
      feedForward: programs((planner) => {
        planner.attach(layer);
        planner.feedForward(layer);
      }),
    });
    const byForm = new Map(model.layers.map((layer) => [formOf(linearsOf(layer)), forForm(layer)]));
    this.embed = programs((planner) => planner.embed());
    this.layers = model.layers.map((layer, index) => ({
      ...(byForm.get(formOf(linearsOf(layer))) as ReturnType<typeof forForm>),
      attached: [index * layerBytes, ...memoryOf(layer).map(({ address }) => address)],
      mixture: layer.feedForward instanceof FeedForward ? undefined : layer.feedForward,
    }));
    this.unembed = programs((planner) => planner.unembed(this.settings));
    this.totalBlocks = programs((planner) => planner.totalBlocks(this.settings));
    if (set.bytes > LARGEST_WHOLE_STEP_BYTES || this.layers.some(({ mixture }) => mixture)) return;
    const whole = programs((planner) => {
      planner.embed();
      for (const layer of model.layers) {
        planner.attend(layer, planner.attach(layer));
        planner.feedForward(layer);
      }
      planner.unembed(this.settings);
    });
    this.step = { programs: whole, attached: this.layers.flatMap(({ attached }) => attached) };
  }

  /** Adds tokens to a sequence, and returns the logits after the last. They are good until the next call. */
  async next(sequence: Sequence, ids: Uint32Array, temperature: number, stopwatch?: Stopwatch): Promise<Distribution> {
    const settings = floatsOf(this.settings, 2);
    settings[0] = Math.max(FLATTEST, Math.min(1 / temperature, SHARPEST));
    if (ids.length === 1 && this.step && !stopwatch) {
      this.admit(sequence, ids);
      await this.run(this.step.programs(1, sequence.length), 0, this.step.attached);
    } else {
      for await (const { row } of this.batches(sequence, ids, ids.length - 1, stopwatch)) {
        await this.run(this.unembed(1), row);
      }
    }
    const size = this.model.shape.vocabularySize;
    const all = floatsOf(this.logits, size + 2 + Math.ceil(size / TOTAL_BLOCK));
    checkFinite(all[size + 1]);
    const blockTotals = (floor: number): Float32Array => {
      settings[1] = floor;
      this.engine.pool.runSync(this.totalBlocks(1), 0, this.logits.address);
      return all.subarray(size + 2);
    };
    return { logits: all.subarray(0, size), peak: all[size], blockTotals };
  }

  /** The logits after each token. */
  async allLogits(sequence: Sequence, ids: Uint32Array): Promise<Float32Array> {
    const { vocabularySize } = this.model.shape;
    const all = unwrittenFloats(this.engine.machine, ids.length * vocabularySize);
    for await (const { first, logits } of this.scores(sequence, ids)) all.set(logits, first * vocabularySize);
    return all;
  }

  /** −ln p of each token after number `from`, given those before it. */
  async losses(sequence: Sequence, ids: Uint32Array, from = 0): Promise<number[]> {
    const losses: number[] = [];
    for await (const { first, logits, totals } of this.scores(sequence, ids.subarray(0, -1), from)) {
      for (let row = 0; row < totals.length / 2; row++) {
        const logit = logits[row * this.model.shape.vocabularySize + ids[first + row + 1]];
        losses.push(Math.log(totals[2 * row + 1]) + totals[2 * row] - logit);
      }
    }
    return losses;
  }

  /** Keeps a sequence's pages for the next one, which saves clearing and mapping new memory. */
  release(sequence: Sequence): void {
    this.sparePages.push(...sequence.pages.splice(0));
    sequence.length = 0;
  }

  free(): void {
    for (const block of [this.state.block, this.logits, this.settings, ...this.sparePages.splice(0)]) block.free();
    this.set.free();
  }

  /** Adds tokens to a sequence, and gives the logits after each from number `from` on. */
  private async *scores(sequence: Sequence, ids: Uint32Array, from = 0): AsyncGenerator<Scores> {
    const { vocabularySize } = this.model.shape;
    floatsOf(this.settings, 1)[0] = 1;
    for await (const { first, count, row: wanted } of this.batches(sequence, ids, from)) {
      for (let row = wanted; row < count; row += this.logitRows) {
        const rows = Math.min(this.logitRows, count - row);
        await this.run(this.unembed(rows), row);
        const all = floatsOf(this.logits, rows * (vocabularySize + 2));
        yield { first: first + row, logits: all.subarray(0, -2 * rows), totals: all.subarray(-2 * rows) };
      }
    }
  }

  private admit(sequence: Sequence, ids: Uint32Array): void {
    while (sequence.pages.length * PAGE_POSITIONS < sequence.length + ids.length) {
      sequence.pages.push(this.sparePages.pop() ?? this.engine.machine.allocate(this.pageBytes));
    }
    this.state.prepare(sequence, ids);
    sequence.length += ids.length;
  }

  /**
   * Takes tokens through the layers in equal batches, since a short one would read all the weights for little.
   * Gives each batch that has tokens from number `from` on, with the first of their rows in the residual stream.
   */
  private async *batches(
    sequence: Sequence,
    ids: Uint32Array,
    from: number,
    stopwatch?: Stopwatch,
  ): AsyncGenerator<{ first: number; count: number; row: number }> {
    const size = Math.ceil(ids.length / Math.ceil(ids.length / MAX_BATCH_TOKENS));
    for (let first = 0; first < ids.length; first += size) {
      const count = Math.min(size, ids.length - first);
      const wanted = Math.max(0, from - first);
      this.admit(sequence, ids.subarray(first, first + count));
      await this.run(this.embed(count));
      for (const layer of this.layers) {
        await this.run(layer.attend(count, sequence.length), 0, layer.attached);
        // No later token depends on the last block's results.
        const row = layer === this.layers.at(-1) ? wanted : 0;
        if (row < count) await this.feedForward(layer, row, count - row, stopwatch);
      }
      if (wanted < count) yield { first, count, row: wanted };
    }
  }

  private async feedForward(layer: LayerPrograms, row: number, tokens: number, stopwatch?: Stopwatch): Promise<void> {
    const { state } = this;
    const { dModel } = this.model.shape;
    const program = layer.feedForward(tokens);
    const start = performance.now();
    if (layer.mixture) {
      const rows = (place: Place): Float32Array => state.floats(place, (row + tokens) * dModel).subarray(row * dModel);
      await runAsync(this.engine, layer.mixture, tokens, rows(state.normalized), rows(state.mixed), this.check);
    }
    await this.run(program, row, layer.attached);
    if (stopwatch) stopwatch.milliseconds += performance.now() - start;
  }

  /** A program that reads nothing of the state but rows can be moved to a later `row`. */
  private async run(program: Program, row = 0, attached: readonly number[] = []): Promise<void> {
    const { pool } = this.engine;
    const input = this.state.block.address + 4 * row * this.model.shape.dModel;
    const attach = (lane: LaneIndex): void => {
      for (let i = 0; i < attached.length; i++) pool.lanes[lane].attached[i] = attached[i];
    };
    await letEventsRun();
    this.check();
    if (program.nanoseconds < LONGEST_INLINE_NANOSECONDS) {
      attach(SYNC);
      return pool.runSync(program, input, this.logits.address);
    }
    return pool.takeTurn(() => {
      attach(ASYNC);
      return pool.runAsync(program, input, this.logits.address);
    });
  }
}
