/**
 * Trains a byte-level decoder. A batch is cut into shards, and a thread takes each sequence of a shard forward and
 * back through all layers, so its activations stay in cache and no thread waits until the gradients are added.
 * The shards and their order are the same for any number of threads, and so is every bit of the result.
 */

import { range } from '../../compiler/builder.js';
import type { Engine } from '../../cpu/engine.js';
import { BLOCK } from '../../cpu/layout.js';
import { type Block, floatsOf } from '../../cpu/machines/machine.js';
import { clipFactor, type Hyperparameters, MOMENT_ARRAYS, Moments } from '../../cpu/moments.js';
import { Offsets } from '../../cpu/offsets.js';
import { multiplyNanoseconds } from '../../cpu/planner.js';
import { type Call, type Program, ProgramWriter } from '../../cpu/pool/program.js';
import { fillAngles } from '../kernels/rotary.js';
import { gatherKernel, type PassName, passKernel } from './kernels/passes.js';
import { FREQUENCIES, HEAD_SIZE, type Layout, QUERY_BLOCK } from './layout.js';
import { eachIndex, type Matrix } from './matrix.js';

/** Each shard has gradients of its own, which cost memory traffic. It is also the most threads that a step can use. */
export const SHARDS = 8;
/** A rough speed of one core. It only sizes the tasks. */
const GATHERED_BYTES_PER_NANOSECOND = 40;

export interface StepSettings extends Hyperparameters {
  /** Gradients with a larger norm are scaled down to it. */
  readonly maxNorm: number;
}

function fillTables(floats: Float32Array, { tables, context }: Layout): void {
  const fill = (m: Matrix, value: (row: number, column: number) => number): void =>
    eachIndex(m, (index, row, column) => {
      floats[index] = value(row, column);
    });
  const angles = new Float32Array(context * HEAD_SIZE);
  fillAngles(angles, FREQUENCIES, 0, context);
  fill(tables.angles, (row, position) => angles[position * HEAD_SIZE + row]);
  fill(tables.mask, (key, query) => (key > context - QUERY_BLOCK + query ? -Infinity : 0));
  fill(tables.counting, (_, column) => column);
}

/** Offsets into the trainer's memory. Shards that one task takes in turn share their activations. */
function memoryLayout({ parameterCount, layers, sizes, bytes }: Layout, batch: number, tasks: number) {
  const offsets = new Offsets();
  const reserve = (length: number): number => offsets.take(length);
  return {
    gradients: range(SHARDS).map(() => reserve(4 * parameterCount)),
    tasks: range(tasks).map(() => ({ work: reserve(sizes.work), kept: range(layers).map(() => reserve(sizes.kept)) })),
    sequences: range(batch).map(() => ({ bytes: reserve(bytes.rowBytes), scores: reserve(sizes.scores) })),
    size: offsets.peak,
  };
}

/** About the most memory that a trainer takes. */
export const trainerBytes = (layout: Layout, batch: number): number =>
  memoryLayout(layout, batch, SHARDS).size + 16 * layout.parameterCount;

export class DecoderTrainer {
  private readonly places: ReturnType<typeof memoryLayout>;
  private readonly blocks: Record<'weights' | 'tables' | 'memory', Block>;
  private readonly moments: Moments;
  private readonly program: Program;

  /** `batch` is a multiple of `SHARDS`. The weights are then for the caller to set. */
  constructor(
    private readonly engine: Engine,
    threads: number,
    private readonly layout: Layout,
    private readonly batch: number,
  ) {
    const { parameterCount: count, sizes } = layout;
    this.places = memoryLayout(layout, batch, Math.min(threads, SHARDS));
    const [weights, tables, memory] = [4 * count, sizes.tables, this.places.size].map((bytes) =>
      engine.machine.allocate(bytes),
    );
    this.blocks = { weights, tables, memory };
    fillTables(floatsOf(tables, sizes.tables / 4), layout);
    this.moments = new Moments(engine, threads, [{ weights, type: 'f32', count, unit: layout.width }]);
    this.program = this.plan(threads);
  }

  /** The weights and then AdamW's two moments, as views that can be written to. */
  get state(): Float32Array[] {
    return MOMENT_ARRAYS.map((name) => this.floats(name));
  }

  get gradients(): Float32Array {
    return this.floats('gradient');
  }

  /** Takes sequences of `context` + 1 bytes, and returns each token's loss. `gradients` are then those of the mean. */
  backward(sequences: readonly Uint8Array[]): number[] {
    const { context, scores } = this.layout;
    const { buffer, byteOffset } = this.blocks.memory.bytes;
    for (const [i, { bytes }] of this.places.sequences.entries()) {
      new Int32Array(buffer, byteOffset + bytes, context + 1).set(sequences[i]);
    }
    this.engine.pool.runSync(this.program);
    const losses: number[] = [];
    for (const place of this.places.sequences) {
      const [totals, margins] = [scores.total, scores.margin].map(
        ({ offset }) => new Float32Array(buffer, byteOffset + place.scores + offset, context),
      );
      for (let token = 0; token < context; token++) losses.push(Math.log(totals[token]) - margins[token]);
    }
    return losses;
  }

  /** Clips the gradients, and takes AdamW's step of this number, counted from 1. */
  update(settings: StepSettings, step: number): void {
    const { moments, engine } = this;
    engine.pool.runSync(moments.squaresProgram());
    const clip = clipFactor(Math.sqrt(moments.sumOfSquares()), settings.maxNorm);
    engine.pool.runSync(moments.updateProgram(settings, step, clip));
  }

  [Symbol.dispose](): void {
    this.moments.free();
    for (const block of Object.values(this.blocks)) block.free();
  }

  private floats(name: Parameters<Moments['array']>[0]): Float32Array {
    return floatsOf(this.moments.array(name, this.blocks.weights), this.layout.parameterCount);
  }

  private shardCalls(writer: ProgramWriter, shard: number): Call[] {
    const { engine, layout, places, blocks } = this;
    const { address } = blocks.memory;
    const { work, kept } = places.tasks[shard % places.tasks.length];
    const [layers, count] = [range(layout.layers), this.batch / SHARDS];
    return places.sequences.slice(shard * count, (shard + 1) * count).flatMap(({ bytes, scores }, i) => {
      const passes = (names: PassName[], layer?: number): Call[] => {
        const skipped = layer === undefined ? 0 : layout.endsBytes + layer * layout.layerBytes;
        const args = {
          weights: blocks.weights.address + skipped,
          tables: blocks.tables,
          gradients: address + places.gradients[shard] + skipped,
          kept: address + kept[layer ?? 0],
          work: address + work,
          bytes: address + bytes,
          scores: address + scores,
        };
        return names.map((name) => engine.call(writer, passKernel(name, layout), args));
      };
      return [
        ...passes(i === 0 ? ['clear', 'embed'] : ['embed']),
        ...layers.flatMap((layer) => passes(['attend', 'feedForward'], layer)),
        ...passes(['score']),
        ...layers.toReversed().flatMap((layer) => passes(['feedForwardBackward', 'attendBackward'], layer)),
        ...passes(['embedBackward']),
      ];
    });
  }

  private plan(threads: number): Program {
    const { engine, layout, places, blocks } = this;
    const writer = new ProgramWriter(threads);
    const tokens = this.batch * layout.context;
    const tasks = places.tasks.length;
    const unitNanoseconds = multiplyNanoseconds(engine, 'f32', (3 * layout.parameterCount * tokens) / tasks, 0);
    writer.stage(
      range(tasks).map((task) => {
        const shards = range(SHARDS).filter((shard) => shard % tasks === task);
        const calls = shards.flatMap((shard) => this.shardCalls(writer, shard));
        return { calls, units: 1, unitSize: 1, unitNanoseconds };
      }),
    );

    const gather = engine.call(writer, gatherKernel(places.gradients, 1 / tokens), {
      memory: blocks.memory,
      sums: this.moments.array('gradient', blocks.weights),
    });
    const [units, unitSize] = [layout.parameterCount / BLOCK, 4 * BLOCK];
    const nanoseconds = (SHARDS * unitSize) / GATHERED_BYTES_PER_NANOSECOND;
    writer.stage([{ calls: [gather], units, unitSize, unitNanoseconds: nanoseconds }]);
    return writer.finish();
  }
}
