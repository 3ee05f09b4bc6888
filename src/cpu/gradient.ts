/** The gradients of a linear map: for its input by the map turned around, and for its weights by a sum along tokens. */

import type { Engine } from './engine.js';
import { activationFormat } from './kernels/activations.js';
import { COLUMN_GAP_BYTES, columnSumKernel, outerKernel } from './kernels/outer.js';
import { SUM_ROW_BYTES } from './kernels/tile.js';
import { BLOCK, blocksIn, layoutOf } from './layout.js';
import type { Linear } from './linear.js';
import { type Bound, multiplyNanoseconds, type Planner } from './planner.js';
import type { Argument, Place, Step } from './pool/program.js';

/** Gradients are rounded to bfloat16 where the map's inputs are, and never to integers. */
export function turned({ target }: Engine, linear: Linear): Linear {
  const type = linear.format.compute === 'bf16' ? 'bf16' : 'f32';
  const layout = layoutOf(type);
  return {
    turns: linear,
    layout,
    format: activationFormat(target, layout, type),
    block: linear.block,
    outputs: linear.inputs,
    inputs: linear.outputs,
    records: blocksIn(linear.outputs),
    outputBytes: (linear.outputBytes * linear.outputs) / linear.inputs,
  };
}

export const columnsBytes = (tokens: number, width: number, paired = false): number =>
  blocksIn(width) * (SUM_ROW_BYTES * (paired ? Math.ceil(tokens / 2) : tokens) + COLUMN_GAP_BYTES);

export function columnsAt(start: Place, tokens: number, paired = false): Bound {
  return { stream: { kind: 'columns', paired }, start, stride: columnsBytes(tokens, BLOCK, paired) };
}

export const reserveColumns = (planner: Planner, tokens: number, width: number, paired = false): Bound =>
  columnsAt(planner.reserve(columnsBytes(tokens, width, paired)), tokens, paired);

/** Where a map's gradients go. */
export interface GradientTarget {
  readonly weight: Argument;
  readonly bias?: Argument;
  /** As float32 weights are packed, or else as rows. */
  readonly packed: boolean;
  readonly accumulate: boolean;
}

const isPaired = ({ stream }: Bound): boolean => stream.kind === 'columns' && !!stream.paired;

/** The weights' gradient, from columns of the map's inputs and of its outputs' gradients. The range is of `over`. */
export function weightGradient(
  planner: Planner,
  linear: Linear,
  columns: { inputs: Bound; outputs: Bound },
  { weight, packed, accumulate }: GradientTarget,
  over: 'inputs' | 'outputs' = 'outputs',
): Step {
  const { engine } = planner;
  const [paired, { stride }] = [isPaired(columns.inputs), columns.inputs];
  const [down, across] = packed ? (['inputs', 'outputs'] as const) : (['outputs', 'inputs'] as const);
  const kernel = outerKernel({ packed, paired, accumulate, task: over === down ? 'rows' : 'columns' });
  const call = engine.call(planner, kernel, {
    rows: columns[down].start,
    rowsCount: linear[down],
    columns: columns[across].start,
    columnsCount: linear[across],
    stride,
    target: weight,
    targetStride: 4 * (packed ? BLOCK * linear.records : linear.inputs),
  });
  const values = BLOCK * linear[over === 'inputs' ? 'outputs' : 'inputs'];
  const units = blocksIn(linear[over]);
  // A pair of bfloat16 products takes as long as one float32 product.
  const unitNanoseconds = multiplyNanoseconds(engine, 'f32', (values * stride) / SUM_ROW_BYTES, 8 * values);
  return { calls: [call], units, unitSize: BLOCK, unitNanoseconds };
}

/** The bias's gradient, if the map has one. The range is of its outputs. */
export function biasGradient(planner: Planner, { outputs }: Linear, columns: Bound, target: GradientTarget): Step[] {
  if (target.bias === undefined) return [];
  const { start, stride } = columns;
  const kernel = columnSumKernel({ paired: isPaired(columns), accumulate: target.accumulate });
  const call = planner.engine.call(planner, kernel, { columns: start, count: outputs, stride, target: target.bias });
  const units = blocksIn(outputs);
  return [{ calls: [call], units, unitSize: BLOCK, unitNanoseconds: stride / 100 }];
}
