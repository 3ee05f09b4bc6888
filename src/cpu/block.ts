/** The feed-forward block on the CPU, as three steps: round the input, make the hidden values, project them down. */

import type { StoredProjections } from '../formats/stored.js';
import type { Gate } from '../math/gates.js';
import type { Engine } from './engine.js';
import { gateFunction, gateParameters, keepingGateFunction } from './gate-functions.js';
import { blocksIn } from './layout.js';
import { blocksOf, formOf, type Linear, type LinearSet, type Precision } from './linear.js';
import type { Block } from './machines/machine.js';
import { type Batch, type Bound, type Epilogue, outputNanoseconds, type Planner, taking } from './planner.js';
import type { Step } from './pool/program.js';
import { cutTokens, MAX_WAVE_BATCHES, type Run } from './waves.js';

/** A batch's rounded input and hidden values stay under this, however wide the layer. */
const MAX_BATCH_BYTES = 16 << 20;
const MAX_PROGRAM_BATCHES = 4;
/** A further batch reads all the weights again and moves its values between cores, which less work would not repay. */
const LEAST_SHARED_TOKENS = 32;
const LEAST_SHARED_NANOSECONDS = 10_000;

/** What a batch's forward pass keeps for the backward one: rows of its input, and columns of the pre-activations. */
export interface Kept {
  readonly input: Bound;
  readonly inner: readonly Bound[];
}

export class FeedForward {
  /** The gate and up maps, or up alone. */
  readonly inner: readonly Linear[];
  readonly linears: readonly Linear[];
  readonly form: string;
  readonly memory: readonly Block[];
  private readonly bytesPerToken: number;

  private constructor(
    private readonly engine: Engine,
    readonly activation: Gate,
    readonly gate: Linear | undefined,
    readonly up: Linear,
    readonly down: Linear,
  ) {
    this.inner = gate ? [gate, up] : [up];
    this.linears = [...this.inner, down];
    this.form = formOf(this.linears);
    this.memory = blocksOf(this.linears);
    const distinct = gate?.format.key === up.format.key ? [up, down] : this.linears;
    this.bytesPerToken = distinct.reduce((sum, { records, format }) => sum + records * format.recordBytes, 0);
  }

  static async pack(
    set: LinearSet,
    stored: StoredProjections,
    activation: Gate,
    precision: Precision,
  ): Promise<FeedForward> {
    const gate = stored.gate && (await set.add(stored.gate, precision));
    const up = await set.add(stored.up, precision);
    return new FeedForward(set.engine, activation, gate, up, await set.add(stored.down, precision));
  }

  nanoseconds(tokens: number): number {
    return this.linears.reduce(
      (sum, linear) => sum + linear.outputs * outputNanoseconds(this.engine, linear, tokens),
      0,
    );
  }

  /** Keeps a program to a bounded number of batches. */
  get maxTokens(): number {
    return MAX_PROGRAM_BATCHES * Math.ceil(MAX_BATCH_BYTES / this.bytesPerToken);
  }

  /** Threads divide a product by its outputs. Where it has too few for them all, this many batches go side by side. */
  batchesAbreast(threads: number): number {
    return Math.min(MAX_WAVE_BATCHES, Math.ceil(threads / blocksIn(Math.min(this.up.outputs, this.down.outputs))));
  }

  runs(tokens: number, abreast = 1): Run[] {
    const fit = Math.floor(MAX_BATCH_BYTES / this.bytesPerToken);
    if (abreast === 1) return cutTokens(this.engine, this.linears, tokens, fit);
    const least = Math.max(LEAST_SHARED_TOKENS, (LEAST_SHARED_NANOSECONDS * tokens) / this.nanoseconds(tokens));
    // Runs are whole tiles, so a share needs some slack.
    const share = Math.max(least, Math.min(fit, tokens) / abreast + LEAST_SHARED_TOKENS / 2);
    return cutTokens(this.engine, this.linears, tokens, Math.min(fit, share));
  }

  /** The first two steps. The hidden values go to `sinks`. */
  hiddenSteps(planner: Planner, batch: Batch, input: Bound, sinks: readonly Bound[], kept?: Kept): Step[] {
    const inner = kept?.inner.map((columns, i) => taking(columns, 1 + i)) ?? [];
    const epilogue = {
      fn: (inner.length > 0 ? keepingGateFunction : gateFunction)(this.activation),
      extras: gateParameters(planner, this.activation),
      sinks: [...sinks, ...inner],
    };
    return planner.projectRows(batch, input, this.inner, epilogue, kept && [kept.input]);
  }

  steps(planner: Planner, batch: Batch, input: Bound, epilogue: Epilogue, kept?: Kept): Step[] {
    const hidden = planner.reserveTiles(batch, [this.down]);
    return [
      ...this.hiddenSteps(planner, batch, input, [...hidden.values()], kept),
      planner.project(batch, hidden, [this.down], epilogue),
    ];
  }
}
