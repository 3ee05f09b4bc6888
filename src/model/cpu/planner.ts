/** Writes the parts of a decoder into a program for a batch of tokens. */

import { floatBits, range } from '../../compiler/builder.js';
import { FeedForward } from '../../cpu/block.js';
import { addInput } from '../../cpu/dense.js';
import type { Engine } from '../../cpu/engine.js';
import { gateFunction, gateParameters } from '../../cpu/gate-functions.js';
import type { Linear } from '../../cpu/linear.js';
import type { Block } from '../../cpu/machines/machine.js';
import {
  type Batch,
  type Bound,
  type Epilogue,
  identity,
  inSequence,
  Planner,
  rowsAt,
  type Tiles,
} from '../../cpu/planner.js';
import { type Argument, type Call, type Place, type Step, within } from '../../cpu/pool/program.js';
import { cutTokens, type Run } from '../../cpu/waves.js';
import { attentionKernel, attentionTile, CONTEXT_PARTS } from '../kernels/attention.js';
import { CHUNK_POSITIONS, mergeKernel, sumsLayout } from '../kernels/attention-sums.js';
import { appendKernel, type CacheName, slotOf } from '../kernels/cache.js';
import { embeddingKernel } from '../kernels/embedding.js';
import { rmsNormKernel } from '../kernels/rms-norm.js';
import { rotaryKernel } from '../kernels/rotary.js';
import { roundKernel } from '../kernels/round.js';
import { blockTotalsKernel, softmaxTotalsKernel, TOTAL_BLOCK } from '../kernels/softmax.js';
import type { BatchState } from './state.js';
import { memoryOf, type PackedDecoder, type PackedLayer } from './weights.js';

// Rough speeds of one core, for each lane of its vectors. They only size the tasks.
const VALUES_PER_NANOSECOND = 0.3;
const MULTIPLIES_PER_NANOSECOND = 5;
/** A program serves all positions up to its reach, which is this or a power of `REACH_STEP` times as much. */
const SHORTEST_REACH = 1024;
const REACH_STEP = 4;
/** Later tokens take longer than planned. Short tasks let an early thread take them over. */
const MOST_ATTENTION_TILES = 16;

export function reachOf(length: number): number {
  let reach = SHORTEST_REACH;
  while (reach < length) reach *= REACH_STEP;
  return reach;
}

const shifted = ({ region, offset }: Place, bytes: number): Place => within(region, offset + bytes);

export class DecoderPlanner extends Planner {
  private readonly width: number;
  private readonly attached = new Map<Argument, Place>();
  private attachments = 0;

  constructor(
    engine: Engine,
    private readonly threadCount: number,
    private readonly model: PackedDecoder,
    private readonly state: BatchState,
    private readonly tokens: number,
    private readonly reach: number,
  ) {
    super(engine, threadCount);
    this.width = model.shape.dModel;
  }

  /**
   * Leaves a layer's addresses open, so that one program serves all layers of its form. Its attachments are the offset
   * of its slots in a page, which is returned here, and then its memory.
   */
  attach(layer: PackedLayer): Place {
    const slots = within(this.attachments++);
    for (const block of memoryOf(layer)) this.attached.set(block, within(this.attachments++));
    return slots;
  }

  override call(kernel: number, args: readonly Argument[]): Call {
    const open = args.map((argument) => this.attached.get(argument) ?? argument);
    return super.call(kernel, open);
  }

  embed(): void {
    const { layout, block: weights, outputBytes } = this.model.embedding;
    const args = { weights, outputBytes, ids: this.state.ids, rows: this.state.residual, width: this.width };
    this.stage([this.eachOf(this.tokens, 8 * this.width, [this.engine.call(this, embeddingKernel(layout), args)])]);
  }

  /** Adds a layer's attention to the residual stream. */
  attend(layer: PackedLayer, slots: Place): void {
    const projections = [layer.query, layer.key, layer.value];
    const runs = cutTokens(this.engine, [...projections, layer.output], this.tokens);
    const results = projections.map(({ outputs }) => this.reserve(4 * this.tokens * outputs));
    this.inStages(runs, (run) => {
      const { batch, tiles, step } = this.round(this.state.residual, run, projections, layer.attentionNorm);
      const project = (linear: Linear, i: number): Step =>
        this.project(batch, tiles, [linear], { fn: identity, sinks: [rowsAt(results[i], linear.outputs, run.first)] });
      return [[step], projections.map(project)];
    });
    this.attendHeads(layer, slots, runs, results);
    this.inStages(runs, (run) => {
      const { batch, tiles, step } = this.round(results[0], run, [layer.output]);
      return [[step], [this.project(batch, tiles, [layer.output], this.intoResidual(run))]];
    });
    this.work.used = 0;
    if (layer.feedForward instanceof FeedForward) return;
    const { residual, normalized } = this.state;
    const norm = this.normCall(residual, normalized, layer.feedForwardNorm, 4 * this.width, 1, this.width);
    this.stage([this.eachOf(this.tokens, this.width, [norm])]);
  }

  /** Adds a dense block's result to the residual stream, or what a mixture has given meanwhile. */
  feedForward({ feedForward: block, feedForwardNorm }: PackedLayer): void {
    const { tokens, width, state } = this;
    if (!(block instanceof FeedForward)) {
      const [mixed, residual] = [rowsAt(state.mixed, width), rowsAt(state.residual, width)];
      this.stage([this.map({ tokens, height: 1, tiles: tokens }, width, [mixed, residual], addInput, [residual])]);
      return;
    }
    const { activation, inner, down, linears } = block;
    this.inStages(block.runs(tokens), (run) => {
      const { batch, tiles, step } = this.round(state.residual, run, inner, feedForwardNorm, linears);
      const hidden = this.reserveTiles(batch, [down]);
      const gate = {
        fn: gateFunction(activation),
        extras: gateParameters(this, activation),
        sinks: [...hidden.values()],
      };
      return [
        [step],
        [this.project(batch, tiles, inner, gate)],
        [this.project(batch, hidden, [down], this.intoResidual(run))],
      ];
    });
    this.work.used = 0;
  }

  /** From the residual stream to logits, at the start of the output. Each token's peak and total follow them. */
  unembed(settings: Block): void {
    const { unembedding, finalNorm } = this.model;
    this.inStages(cutTokens(this.engine, [unembedding], this.tokens), (run) => {
      const { batch, tiles, step } = this.round(this.state.residual, run, [unembedding], finalNorm);
      const sinks = [rowsAt(within('output'), unembedding.outputs, run.first)];
      return [[step], [this.project(batch, tiles, [unembedding], { fn: identity, sinks })]];
    });
    const width = this.model.shape.vocabularySize;
    const args = { rows: within('output'), width, totals: within('output', 4 * this.tokens * width), settings };
    this.stage([this.eachOf(this.tokens, width, [this.engine.call(this, softmaxTotalsKernel, args)])]);
  }

  /** After `unembed` of one token: the totals of the blocks of its logits follow its own. */
  totalBlocks(settings: Block): void {
    const width = this.model.shape.vocabularySize;
    const args = { rows: within('output'), width, totals: within('output', 4 * width), settings };
    const call = this.engine.call(this, blockTotalsKernel, args);
    this.stage([this.eachOf(Math.ceil(width / TOTAL_BLOCK), TOTAL_BLOCK, [call])]);
  }

  /** Each run has the same number of stages, and the runs go through them side by side. */
  private inStages(runs: readonly Run[], stages: (run: Run) => Step[][]): void {
    const chains = runs.map(stages);
    for (const stage of chains[0].keys()) this.stage(chains.flatMap((chain) => chain[stage]));
  }

  /** A step over `units` things, each of which is about as much work as copying `values`. */
  private eachOf(units: number, values: number, calls: Call[]): Step {
    const unitNanoseconds = values / (VALUES_PER_NANOSECOND * this.engine.target.lanes);
    return { calls, units, unitSize: 1, unitNanoseconds };
  }

  private intoResidual({ first }: Run): Epilogue {
    const residual = rowsAt(this.state.residual, this.width, first);
    return { fn: addInput, extras: [residual], sinks: [residual] };
  }

  private normConstants(width: number): Place {
    const constants = this.table(2);
    this.setWord(constants.offset, floatBits(1 / width));
    this.setWord(constants.offset + 4, floatBits(this.model.epsilon));
    return constants;
  }

  private normCall(from: Place, to: Place, weight: Block, stride: number, parts: number, width: number): Call {
    const constants = this.normConstants(width);
    return this.engine.call(this, rmsNormKernel, { from, to, stride, parts, width, weight, constants });
  }

  /** Makes a run's rows the input of `linears`, in tiles that suit all of `users`. */
  private round(
    all: Place,
    { first, count }: Run,
    linears: readonly Linear[],
    norm?: Block,
    users = linears,
  ): { batch: Batch; tiles: Tiles; step: Step } {
    const batch = this.batch(users, count);
    const tiles = this.reserveTiles(batch, linears);
    const [{ inputs: width }] = linears;
    const rows = { rows: shifted(all, 4 * first * width), width, tokens: count, height: batch.height };
    const scaling = { weight: norm ?? 0, constants: this.normConstants(width) };
    const formats = new Map(linears.map(({ format }) => [format.key, format]));
    const calls = [...formats.values()].map((format) => {
      const { start, stride } = tiles.get(format.key) as Bound;
      const args = { ...rows, ...scaling, tiles: start, tileStride: stride };
      return this.engine.call(this, roundKernel(format, norm !== undefined), args);
    });
    return { batch, tiles, step: this.eachOf(batch.tiles, batch.height * width, calls) };
  }

  /** Replaces each head's query by the values that it attends to. */
  private attendHeads(layer: PackedLayer, slots: Place, runs: readonly Run[], projected: readonly Place[]): void {
    const { engine, state, tokens, reach, threadCount } = this;
    const { cache: format, shape } = this.model;
    const { heads, keyValueHeads, headSize } = shape;
    const [group, headBytes] = [heads / keyValueHeads, 4 * headSize];
    const [queries, keys, values] = projected;
    const tile = attentionTile(format, group, tokens);

    const rotate = (rows: Place, stride: number, count: number, first: number, norm?: Block): Call[] => [
      ...(norm ? [this.normCall(rows, rows, norm, stride, count, headSize)] : []),
      engine.call(this, rotaryKernel(headSize), {
        rows,
        stride,
        heads: count,
        angles: shifted(state.angles, first * headBytes),
      }),
    ];
    const queryStride = heads * headBytes;
    const rotateQueries = ({ first, count }: Run, head: number, headCount: number): Step => {
      const rows = shifted(queries, first * queryStride + head * headBytes);
      return this.eachOf(count, headCount * headSize, rotate(rows, queryStride, headCount, first, layer.queryNorm));
    };
    const cacheOf = (head: number, first: number): Record<CacheName, Argument> => {
      const slot = shifted(slots, head * slotOf(engine.target, format).bytes);
      return { pages: state.pages, slot, position: state.position, first };
    };
    const append = (head: number): Step => {
      const own = { keys: shifted(keys, head * headBytes), values: shifted(values, head * headBytes) };
      const stride = keyValueHeads * headBytes;
      const call = engine.call(this, appendKernel(format), { ...own, stride, ...cacheOf(head, 0) });
      const calls = [...rotate(own.keys, stride, 1, 0, layer.keyNorm), call];
      return { ...this.eachOf(1, 4 * tokens * headSize, calls), unitSize: tokens };
    };
    // Where whole heads would leave threads idle, a long context is shared out by position.
    const inParts = tokens === 1 && reach > SHORTEST_REACH && keyValueHeads % threadCount !== 0;
    const sumsStride = (reach / CHUNK_POSITIONS) * sumsLayout(engine.target, headSize).bytes;
    const sums = this.reserve(inParts ? heads * sumsStride : 0);
    const attend = ({ first, count }: Run, head: number): Step => {
      const calls = range(group / tile.heads).map((part) => {
        const firstHead = head * group + part * tile.heads;
        const rows = shifted(queries, first * queryStride + firstHead * headBytes);
        const args = {
          rows,
          stride: queryStride,
          tokens: count,
          sums: shifted(sums, firstHead * sumsStride),
          sumsStride,
        };
        return engine.call(this, attentionKernel(tile, inParts), { ...args, ...cacheOf(head, first) });
      });
      const multiplies = 2 * tile.tokens * group * headSize * (reach / REACH_STEP + first + count / 2);
      const unitNanoseconds = multiplies / (MULTIPLIES_PER_NANOSECOND * engine.target.lanes);
      if (inParts)
        return { calls, units: CONTEXT_PARTS, unitSize: 1, unitNanoseconds: unitNanoseconds / CONTEXT_PARTS };
      const units = Math.ceil(count / tile.tokens);
      return { calls, units, unitSize: tile.tokens, maxUnits: MOST_ATTENTION_TILES, unitNanoseconds };
    };

    const eachHead = range(keyValueHeads);
    const prepare = (head: number): Step[] => [rotateQueries(runs[0], head * group, group), append(head)];
    if (inParts) {
      const merge = engine.call(this, mergeKernel(headSize), { rows: queries, sums, sumsStride, ...cacheOf(0, 0) });
      this.stage(eachHead.map((head) => inSequence(prepare(head))));
      this.stage(eachHead.map((head) => attend(runs[0], head)));
      this.stage([this.eachOf(heads, sumsStride / (4 * REACH_STEP), [merge])]);
      return;
    }
    if (tokens === 1) {
      // A lone token needs no other task's keys, so one task takes a head all the way.
      this.stage(eachHead.map((head) => inSequence([...prepare(head), attend(runs[0], head)])));
      return;
    }
    this.stage([...eachHead.map(append), ...runs.map((run) => rotateQueries(run, 0, heads))]);
    this.stage(runs.flatMap((run) => eachHead.map((head) => attend(run, head))));
  }
}
