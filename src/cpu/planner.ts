/** Writes products and element-wise maps into a program. */

import type { Engine } from './engine.js';
import type { Compute } from './kernels/activations.js';
import { MAX_TASK_SUMS, SCRATCH } from './kernels/kernel.js';
import { type Elementwise, mapKernel, STREAM_NAMES, type Stream } from './kernels/map.js';
import { prefetchStep, productKernel } from './kernels/product.js';
import { SUM_ROW_BYTES } from './kernels/tile.js';
import { type Tiling, tileTokens } from './kernels/tiling.js';
import { turnedKernel } from './kernels/turned.js';
import { BLOCK, blocksIn, PANEL_VECTORS } from './layout.js';
import type { Linear } from './linear.js';
import { type Argument, type Call, type Place, ProgramWriter, type Step } from './pool/program.js';

/** A stream and where it is. */
export interface Bound {
  readonly stream: Stream;
  readonly start: Argument;
  readonly stride: number;
}

/** Tokens that go through products together. */
export interface Batch extends Tiling {
  readonly tokens: number;
  /** For `picked` streams, the row of each token. */
  readonly picks?: Place;
}

/** A batch's values, rounded and tiled, by the key of their format. */
export type Tiles = ReadonlyMap<string, Bound>;

/** What a product's results become. `fn` gets one value for each linear map, bias added, and then one for each extra. */
export interface Epilogue {
  readonly fn: Elementwise;
  readonly extras?: readonly Bound[];
  readonly sinks: readonly Bound[];
}

export const identity: Elementwise = { key: 'copy', apply: (_, [value]) => value };

/** A sink for one of a function's several results. */
export const taking = (sink: Bound, result: number): Bound => ({ ...sink, stream: { ...sink.stream, result } });

export function rowsAt(start: Place, width: number, firstRow = 0, picked = false): Bound {
  return {
    stream: { kind: 'rows', picked },
    start: { ...start, offset: start.offset + 4 * width * firstRow },
    stride: 4 * width,
  };
}

// Rough speeds of one core, for each lane of its vectors. They only size the tasks.
const MULTIPLIES_PER_NANOSECOND = { f32: 7, bf16: 14, int8: 20 };
const BYTES_PER_NANOSECOND = 80;
const MAPPED_PER_NANOSECOND = { light: 0.6, heavy: 0.2 };

function withBiases(fn: Elementwise, linears: readonly Linear[]): Elementwise {
  const biased = linears.filter(({ bias }) => bias);
  if (biased.length === 0) return fn;
  return {
    ...fn,
    key: `${linears.map(({ bias }) => (bias ? 'bias' : 'none'))} → ${fn.key}`,
    apply(k, values) {
      const biases = values.splice(-biased.length);
      const add = (linear: Linear | undefined, i: number) =>
        linear?.bias ? k.add(values[i], biases[biased.indexOf(linear)]) : values[i];
      return fn.apply(
        k,
        values.map((_, i) => add(linears[i], i)),
      );
    },
  };
}

export class Planner extends ProgramWriter {
  constructor(
    readonly engine: Engine,
    threads: number,
  ) {
    super(threads);
  }

  batch(linears: readonly Linear[], tokens: number, picks?: Place): Batch {
    const { height, tiles } = tileTokens(this.engine.target, linears, tokens);
    return { height, tiles, tokens, picks };
  }

  /** Room for a batch as these maps want it. Those that round alike share one copy. */
  reserveTiles(batch: Batch, linears: readonly Linear[]): Tiles {
    const tiles = new Map<string, Bound>();
    for (const { format, records } of linears) {
      if (tiles.has(format.key)) continue;
      const stride = records * batch.height * format.recordBytes;
      tiles.set(format.key, { stream: { kind: 'tiles', format }, start: this.reserve(batch.tiles * stride), stride });
    }
    return tiles;
  }

  map(batch: Batch, width: number, sources: readonly Bound[], fn: Elementwise, sinks: readonly Bound[]): Step {
    const args: Record<string, Argument> = {
      tokens: batch.tokens,
      height: batch.height,
      width,
      picks: batch.picks ?? 0,
    };
    for (const [i, { start, stride }] of [...sources, ...sinks].entries()) {
      const [startName, strideName] = STREAM_NAMES[i];
      args[startName] = start;
      args[strideName] = stride;
    }
    const streams = (bounds: readonly Bound[]): Stream[] => bounds.map(({ stream }) => stream);
    const call = this.engine.call(this, mapKernel(streams(sources), fn, streams(sinks)), args);
    const light = fn === identity && !sinks.some(({ stream }) => stream.kind === 'tiles' && stream.format.corrections);
    const speed = MAPPED_PER_NANOSECOND[light ? 'light' : 'heavy'] * this.engine.target.lanes;
    const units = blocksIn(width);
    return { calls: [call], units, unitSize: BLOCK, unitNanoseconds: (BLOCK * batch.tokens) / speed };
  }

  /** Applies one or two maps of the same width to a batch, or each to its own, and then the epilogue to their results. */
  project(
    batch: Batch,
    input: Tiles | Tiles[],
    linears: readonly Linear[],
    { fn, extras = [], sinks }: Epilogue,
  ): Step {
    const rows = batch.tiles * batch.height;
    const products = linears.map((linear, i) =>
      this.product(batch, Array.isArray(input) ? input[i] : input, linear, SCRATCH.sums[i]),
    );
    const sums = linears.map(
      (_, i): Bound => ({ stream: { kind: 'sums' }, start: SCRATCH.sums[i], stride: rows * SUM_ROW_BYTES }),
    );
    const biases = linears.flatMap(({ bias }): Bound[] =>
      bias ? [{ stream: { kind: 'rows' }, start: bias, stride: 0 }] : [],
    );
    const epilogue = this.map(
      batch,
      linears[0].outputs,
      [...sums, ...extras, ...biases],
      withBiases(fn, linears),
      sinks,
    );
    const fit = Math.floor(MAX_TASK_SUMS / (rows * BLOCK));
    return {
      calls: [...products, ...epilogue.calls],
      units: epilogue.units,
      unitSize: BLOCK,
      maxUnits: fit & ~1,
      unitNanoseconds: linears.reduce(
        (sum, linear) => sum + BLOCK * outputNanoseconds(this.engine, linear, rows),
        epilogue.unitNanoseconds,
      ),
    };
  }

  /** Two steps: rounds rows of floats into tiles, and projects those. The rows also go to `copies`. */
  projectRows(
    batch: Batch,
    rows: Bound,
    linears: readonly Linear[],
    epilogue: Epilogue,
    copies: readonly Bound[] = [],
  ): Step[] {
    const rounded = this.reserveTiles(batch, linears);
    return [
      this.map(batch, linears[0].inputs, [rows], identity, [...rounded.values(), ...copies]),
      this.project(batch, rounded, linears, epilogue),
    ];
  }

  private product({ height, tiles }: Batch, input: Tiles, linear: Linear, sums: number): Call {
    const { format, block, records, turns } = linear;
    const { layout, outputBytes } = turns ?? linear;
    const product = { layout, format, height, manyTiles: tiles > 1 };
    // A turned slice is a whole block wide, which may be several panels.
    const passes = turns ? (tiles * BLOCK) / (PANEL_VECTORS * this.engine.target.lanes) : tiles;
    return this.engine.call(this, turns ? turnedKernel(product) : productKernel(product), {
      weights: block,
      outputBytes,
      records,
      tokens: (input.get(format.key) as Bound).start,
      tiles,
      sums,
      prefetchStep: prefetchStep(passes),
    });
  }
}

/** A rough time on one thread for this many products, while this many bytes pass through memory. */
export function multiplyNanoseconds({ target }: Engine, compute: Compute, products: number, bytes: number): number {
  return Math.max(products / (MULTIPLIES_PER_NANOSECOND[compute] * target.lanes), bytes / BYTES_PER_NANOSECOND);
}

/** The same for one output of this many tokens. */
export function outputNanoseconds(engine: Engine, { format, records, outputBytes }: Linear, tokens: number): number {
  return multiplyNanoseconds(engine, format.compute, tokens * records * BLOCK, outputBytes);
}

/** One step that does these steps' calls in order on each piece of their common range. */
export function inSequence(steps: readonly Step[]): Step {
  return {
    units: steps[0].units,
    unitSize: steps[0].unitSize,
    calls: ([] as Call[]).concat(...steps.map(({ calls }) => calls)),
    maxUnits: Math.min(...steps.map(({ units, maxUnits = units }) => maxUnits)),
    unitNanoseconds: steps.reduce((sum, step) => sum + step.unitNanoseconds, 0),
  };
}
