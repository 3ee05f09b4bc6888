/** A dense layer's forward pass that keeps what gradients need, and the backward pass over that. */

import type { TokenFunction } from '../backend.js';
import { FLOAT_TYPES, type FloatType } from '../formats/narrow.js';
import { mapProjections, type Projections, partsOf } from '../formats/stored.js';
import { lend, unwrittenFloats } from './arrays.js';
import { backwardStages, recomputeHiddenStep, recomputeSteps } from './backward.js';
import type { FeedForward, Kept } from './block.js';
import { type Ending, outputEpilogue, rowStep, stageBlock } from './dense.js';
import type { Engine } from './engine.js';
import { columnsAt, columnsBytes, type GradientTarget, reserveColumns } from './gradient.js';
import { normalizeGradientKernel } from './kernels/normalize.js';
import { Offsets } from './offsets.js';
import { cached, type Pass, tokenFunction } from './pass.js';
import { type Bound, Planner, rowsAt } from './planner.js';
import type { Lane } from './pool/lane.js';
import { type Place, type Program, within } from './pool/program.js';
import { createStash, type Stash } from './stash.js';

/** The addresses of a layer's gradients. */
export interface GradientPlaces {
  readonly parts: Projections<{ readonly weight: number; readonly bias?: number }>;
  /** As float32 weights are packed, or else as rows. */
  readonly packed: boolean;
  readonly accumulate: boolean;
}

export interface Tape {
  readonly forward: Required<TokenFunction>;
  /** From dy to dx. */
  backward(gradients?: GradientPlaces): Required<TokenFunction>;
  /** No call is running. */
  free(): void;
}

// The arrays that are attached to a program: what was kept, then the weights' and the bias's gradient for each part.
const KEPT = 0;
const GRADIENTS = { gate: 1, up: 3, down: 5 };

type Writing = Pick<GradientPlaces, 'packed' | 'accumulate'>;

export class Trainer {
  private readonly programs = new Map<string, (tokens: number) => Program[]>();

  constructor(
    readonly engine: Engine,
    readonly threads: number,
    readonly block: FeedForward,
    private readonly settings: Ending,
  ) {}

  /** A type of the layer's that cannot be trained, if there is one. */
  get frozenType(): string | undefined {
    return this.block.linears.find(({ layout }) => !FLOAT_TYPES.includes(layout.name as FloatType))?.layout.name;
  }

  /** For a result that a pass fills. */
  newArray(count: number): Float32Array {
    return unwrittenFloats(this.engine.machine, count);
  }

  /** Both passes cut tokens alike, so each batch finds its own values. With `recompute`, `inner` is empty. */
  private batches(
    tokens: number,
    recompute: boolean,
  ): { batches: { first: number; count: number; kept: Kept }[]; bytes: number } {
    const { inputs, outputs } = this.block.up;
    const offsets = new Offsets();
    const take = (bytes: number): Place => within(KEPT, offsets.take(bytes));
    const batches = this.block.runs(tokens).map(({ first, count }) => {
      const input = rowsAt(take(4 * count * inputs), inputs);
      const inner = recompute ? [] : this.block.inner.map(() => columnsAt(take(columnsBytes(count, outputs)), count));
      return { first, count, kept: { input, inner } };
    });
    return { batches, bytes: offsets.peak };
  }

  private writeForward(tokens: number, recompute: boolean): Program {
    const planner = new Planner(this.engine, this.threads);
    stageBlock(planner, this.block, this.settings, this.batches(tokens, recompute).batches);
    return planner.finish();
  }

  /** The gradient before normalising. That needs the output again, which costs less than keeping it would. */
  private stageUnnormalized(planner: Planner, tokens: number, kept: Kept, dy: Bound): Bound {
    const { block } = this;
    const width = block.up.inputs;
    const batch = planner.batch(block.linears, tokens);
    const [hidden, rows] = [
      planner.reserveTiles(batch, [block.down]),
      rowsAt(planner.reserve(4 * tokens * width), width),
    ];
    planner.stage([recomputeHiddenStep(planner, block, batch, kept, [...hidden.values()])]);
    planner.stage([
      planner.project(batch, hidden, [block.down], outputEpilogue(kept.input, rows, this.settings.residual)),
    ]);
    planner.stage([
      rowStep(planner, normalizeGradientKernel, tokens, { rows: rows.start, gradients: dy.start, width }),
    ]);
    return rows;
  }

  /** Batches go one after another, since they add to the same gradients. */
  private writeBackward(tokens: number, recompute: boolean, writing?: Writing): Program {
    const { block } = this;
    const { residual, normalize } = this.settings;
    const { inputs: width, outputs: dHidden } = block.up;
    const planner = new Planner(this.engine, this.threads);
    for (const { first, count, kept: found } of this.batches(tokens, recompute).batches) {
      planner.work.used = 0;
      const kept = recompute
        ? { ...found, inner: block.inner.map(() => reserveColumns(planner, count, dHidden)) }
        : found;
      const floor = planner.work.used;
      if (recompute) {
        for (const step of recomputeSteps(planner, block, planner.batch(block.linears, count), kept))
          planner.stage([step]);
      }
      planner.work.used = floor;
      const [given, dx] = [within('input'), within('output')].map((place) => rowsAt(place, width, first));
      const dy = normalize ? this.stageUnnormalized(planner, count, kept, given) : given;
      const targets =
        writing &&
        mapProjections(
          block,
          ({ bias }, part): GradientTarget => ({
            weight: within(GRADIENTS[part]),
            bias: bias && within(GRADIENTS[part] + 1),
            packed: writing.packed,
            accumulate: writing.accumulate || first > 0,
          }),
        );
      for (const steps of backwardStages(planner, block, { tokens: count, kept, dy, dx, residual, targets }))
        planner.stage(steps);
    }
    return planner.finish();
  }

  /** Runs one chunk's programs over its stash. */
  private *chunk(
    lane: Lane,
    tokens: number,
    stash: Stash,
    recompute: boolean,
    way: 'forward' | 'backward',
    gradients?: GradientPlaces,
  ): Iterable<Program> {
    const writing = gradients && { packed: gradients.packed, accumulate: gradients.accumulate };
    const key = `${way} ${recompute} ${writing?.packed} ${writing?.accumulate}`;
    const programs = this.programs.get(key) ?? this.writer(recompute, way, writing);
    this.programs.set(key, programs);
    const loan = lend(this.engine.machine, stash.values);
    if (way === 'backward') loan.copyIn();
    lane.attached[KEPT] = loan.address;
    for (const [part, { weight, bias = 0 }] of gradients ? partsOf(gradients.parts) : []) {
      lane.attached[GRADIENTS[part]] = weight;
      lane.attached[GRADIENTS[part] + 1] = bias;
    }
    try {
      yield* programs(tokens);
      if (way === 'forward') loan.copyBack();
    } finally {
      loan.release();
    }
  }

  /** Apart from its caller, whose arrays it would otherwise keep alive. */
  private writer(recompute: boolean, way: 'forward' | 'backward', writing?: Writing): (tokens: number) => Program[] {
    return cached((tokens) =>
      way === 'forward' ? this.writeForward(tokens, recompute) : this.writeBackward(tokens, recompute, writing),
    );
  }

  record(recompute: boolean): Tape {
    const { engine, block } = this;
    /** By the first token of each chunk. */
    const stashes = new Map<number, Stash>();
    const pass = (products: number, programs: Pass['programs']): Required<TokenFunction> =>
      tokenFunction(engine, {
        inputWidth: block.up.inputs,
        outputWidth: block.up.inputs,
        maxTokens: block.maxTokens,
        nanoseconds: (tokens) => products * block.nanoseconds(tokens),
        programs,
      });
    return {
      forward: pass(1, (tokens, lane, first) => {
        const stash = createStash(engine.machine, this.batches(tokens, recompute).bytes / 4);
        stashes.set(first, stash);
        return this.chunk(lane, tokens, stash, recompute, 'forward');
      }),
      backward: (gradients) =>
        pass(gradients ? 3 : 1, (tokens, lane, first) => {
          const later = gradients && first > 0 ? { ...gradients, accumulate: true } : gradients;
          return this.chunk(lane, tokens, stashes.get(first) as Stash, recompute, 'backward', later);
        }),
      free() {
        for (const stash of stashes.values()) stash.free();
        stashes.clear();
      },
    };
  }
}
