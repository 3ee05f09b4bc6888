/** The passes of a dense layer. */

import type { DenseSettings } from '../formats/stored.js';
import type { FeedForward, Kept } from './block.js';
import type { Engine } from './engine.js';
import type { Kernel } from './kernels/kernel.js';
import type { Elementwise } from './kernels/map.js';
import { normalizeKernel } from './kernels/normalize.js';
import { cached, type Pass } from './pass.js';
import { type Bound, type Epilogue, identity, Planner, rowsAt } from './planner.js';
import { type Argument, type Region, type Step, within } from './pool/program.js';
import { inWaves, type Run } from './waves.js';

export const addInput: Elementwise = { key: 'residual', apply: (k, [y, x]) => k.add(y, x) };

export const outputEpilogue = (input: Bound, output: Bound, residual?: boolean): Epilogue =>
  residual ? { fn: addInput, extras: [input], sinks: [output] } : { fn: identity, sinks: [output] };

/** A step for a kernel whose range is of whole rows, which it passes over a few times. */
export function rowStep<Name extends string>(
  planner: Planner,
  kernel: Kernel<Name>,
  rows: number,
  args: Record<Name, Argument> & { width: number },
): Step {
  const { engine } = planner;
  const unitNanoseconds = (2 * args.width) / engine.target.lanes;
  return { calls: [engine.call(planner, kernel, args)], units: rows, unitSize: 1, unitNanoseconds };
}

export type Ending = Pick<DenseSettings, 'residual' | 'normalize'>;

const rowsOf = (region: Region, width: number, { first }: Run): Bound => rowsAt(within(region), width, first);

/** The whole block, from the program's input to its output. A run may keep what its backward pass needs. */
export function stageBlock(
  planner: Planner,
  block: FeedForward,
  { residual, normalize }: Ending,
  runs: readonly (Run & { kept?: Kept })[],
  abreast = 1,
): void {
  const width = block.up.inputs;
  const chain = (run: (typeof runs)[number]): Step[] => {
    const [x, y] = [rowsOf('input', width, run), rowsOf('output', width, run)];
    return block.steps(planner, planner.batch(block.linears, run.count), x, outputEpilogue(x, y, residual), run.kept);
  };
  inWaves(planner, runs, chain, { least: abreast });
  const tokens = runs.reduce((sum, { count }) => sum + count, 0);
  if (normalize) planner.stage([rowStep(planner, normalizeKernel, tokens, { rows: within('output'), width })]);
}

function blockPass(
  engine: Engine,
  threads: number,
  block: FeedForward,
  outputWidth: number,
  stage: (planner: Planner, runs: Run[], abreast: number) => void,
): Pass {
  const abreast = block.batchesAbreast(threads);
  return {
    inputWidth: block.up.inputs,
    outputWidth,
    maxTokens: block.maxTokens,
    nanoseconds: (tokens) => block.nanoseconds(tokens),
    programs: cached((tokens) => {
      const planner = new Planner(engine, threads);
      stage(planner, block.runs(tokens, abreast), abreast);
      return planner.finish();
    }),
  };
}

export const densePass = (engine: Engine, threads: number, block: FeedForward, { residual, normalize }: Ending): Pass =>
  blockPass(engine, threads, block, block.down.outputs, (planner, runs, abreast) =>
    stageBlock(planner, block, { residual, normalize }, runs, abreast),
  );

export function hiddenPass(engine: Engine, threads: number, block: FeedForward): Pass {
  const { inputs, outputs } = block.up;
  return blockPass(engine, threads, block, outputs, (planner, runs, least) => {
    const chain = (run: Run): Step[] =>
      block.hiddenSteps(planner, planner.batch(block.linears, run.count), rowsOf('input', inputs, run), [
        rowsOf('output', outputs, run),
      ]);
    inWaves(planner, runs, chain, { least });
  });
}
