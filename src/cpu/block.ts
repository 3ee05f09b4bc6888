/** The feed-forward block on the CPU, as three steps: round the input, make the hidden values, project them down. */

import { floatBits } from '../compiler/builder.js';
import type { Vector } from '../compiler/ir.js';
import type { StoredProjections } from '../formats/stored.js';
import { type Gate, hiddenValue, variants } from '../math/gates.js';
import type { Engine } from './engine.js';
import { MAX_TASK_TOKENS } from './kernels/kernel.js';
import type { Elementwise } from './kernels/map.js';
import { tileTokens } from './kernels/product.js';
import type { Linear, LinearSet, Precision } from './linear.js';
import type { Block } from './machines/machine.js';
import { type Batch, type Bound, type Epilogue, outputNanoseconds, type Planner, taking } from './planner.js';
import type { Step } from './pool/program.js';

/** A batch's rounded input and hidden values stay under this, however wide the layer. */
const MAX_BATCH_BYTES = 16 << 20;
/** Batches run side by side until their values reach this, which keeps them in cache. */
const WAVE_BYTES = 4 << 20;
const MAX_WAVE_BATCHES = 32;
const MAX_PROGRAM_BATCHES = 4;

/** The gate as an epilogue. Its parameters are the last two values, so that they need no kernel of their own. */
export function gateFunction({ variant }: Gate): Elementwise {
  return {
    key: variant,
    apply(k, values) {
      const [beta, limit] = values.splice(-2);
      return hiddenValue<Vector>(k, variant, { beta, limit }, values[0], values[1]);
    },
  };
}

/** The same, with the pre-activations as further results. */
function keepingGateFunction(gate: Gate): Elementwise {
  const { key, apply } = gateFunction(gate);
  return {
    key: `${key} keeping`,
    // Where `up` has a curve of its own, it is held beside that curve's value.
    registers: variants[gate.variant].linear ? 9 : 8,
    apply: (k, values) => [apply(k, [...values]), values.slice(0, -2)].flat(),
  };
}

/** What a batch's forward pass keeps for the backward one: rows of its input, and columns of the pre-activations. */
export interface Kept {
  readonly input: Bound;
  readonly inner: readonly Bound[];
}

export function gateParameters(planner: Planner, { beta = 0, limit = 0 }: Gate): Bound[] {
  return [beta, limit].map((value) => {
    const start = planner.table(1);
    planner.setWord(start.offset, floatBits(value));
    return { stream: { kind: 'scalars' }, start, stride: 0 };
  });
}

export class FeedForward {
  /** The gate and up maps, or up alone. */
  readonly inner: readonly Linear[];
  readonly linears: readonly Linear[];
  /** Two blocks of the same form are planned alike, but for the memory that holds them. */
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
    this.form = this.linears.map(({ layout, outputs, bias }) => `${layout.name} ${outputs} ${!!bias}`).join();
    this.memory = this.linears.flatMap(({ block, bias }) => (bias ? [block, bias] : [block]));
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

  /** Cuts tokens into runs of whole tiles, about equal and each small enough for one batch. */
  runs(tokens: number): { first: number; count: number }[] {
    return cutTokens(this.engine, this.linears, tokens, Math.floor(MAX_BATCH_BYTES / this.bytesPerToken));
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

export function cutTokens(
  engine: Engine,
  linears: readonly Linear[],
  tokens: number,
  most = Infinity,
): { first: number; count: number }[] {
  const limit = Math.min(MAX_TASK_TOKENS, most);
  if (tokens <= limit) return [{ first: 0, count: tokens }];
  const { height, tiles } = tileTokens(engine.target, linears, tokens);
  const runs = Math.ceil(tiles / Math.max(1, Math.floor(limit / height)));
  const edge = (run: number): number => Math.min(tokens, height * Math.ceil((tiles * run) / runs));
  return Array.from({ length: runs }, (_, run) => ({ first: edge(run), count: edge(run + 1) - edge(run) }));
}

/**
 * Schedules independent chains of steps. Those in one wave go stage by stage together, and the next wave takes over
 * their memory. `lastStage` may rearrange a wave's last steps.
 */
export function inWaves<T>(
  planner: Planner,
  items: readonly T[],
  chain: (item: T) => Step[],
  lastStage = (steps: Step[]): Step[] => steps,
): void {
  let wave: Step[][] = [];
  const floor = planner.work.used;
  for (const [index, item] of items.entries()) {
    wave.push(chain(item));
    const next = (planner.work.used - floor) * (1 + 1 / wave.length);
    if (index < items.length - 1 && wave.length < MAX_WAVE_BATCHES && next <= WAVE_BYTES) continue;
    for (const stage of wave[0].keys()) {
      const steps = wave.map((chained) => chained[stage]);
      planner.stage(stage === wave[0].length - 1 ? lastStage(steps) : steps);
    }
    planner.work.used = floor;
    wave = [];
  }
}
