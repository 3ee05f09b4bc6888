/** The feed-forward block's backward pass, from what its forward pass kept. */

import { type Projections, partsOf } from '../formats/stored.js';
import type { FeedForward, Kept } from './block.js';
import { gateFunction, gateGradientFunction, gateParameters } from './gate-functions.js';
import { biasGradient, type GradientTarget, reserveColumns, turned, weightGradient } from './gradient.js';
import type { Elementwise } from './kernels/map.js';
import { type Batch, type Bound, identity, inSequence, type Planner, taking } from './planner.js';
import type { Step } from './pool/program.js';

const sum: Elementwise = { key: 'sum', apply: (k, values) => values.reduce(k.add) };
const each: Elementwise = { key: 'each', apply: (_, values) => values };

/** Two steps that make the pre-activations again, as the forward pass did. */
export function recomputeSteps(planner: Planner, block: FeedForward, batch: Batch, { input, inner }: Kept): Step[] {
  return planner.projectRows(batch, input, block.inner, { fn: each, sinks: inner.map(taking) });
}

/** One step that makes the down map's input again. */
export function recomputeHiddenStep(
  planner: Planner,
  block: FeedForward,
  batch: Batch,
  kept: Kept,
  sinks: Bound[],
): Step {
  const sources = [...kept.inner, ...gateParameters(planner, block.activation)];
  return planner.map(batch, block.up.outputs, sources, gateFunction(block.activation), sinks);
}

export interface Backward {
  readonly tokens: number;
  readonly kept: Kept;
  readonly dy: Bound;
  readonly dx: Bound;
  /** Whether dy is added to dx, as by a residual connection. */
  readonly residual?: boolean;
  /** Absent for frozen weights. */
  readonly targets?: Projections<GradientTarget>;
}

/**
 * Three stages: round dy, go back through the down map and the gate, and go back through gate and up. In the second, a
 * task also makes all the weight gradients of its hidden units, while their values are in its cache.
 */
export function backwardStages(planner: Planner, block: FeedForward, backward: Backward): Step[][] {
  const { tokens, kept, dy, dx, residual, targets } = backward;
  const { inputs: dModel, outputs: dHidden } = block.up;
  const [down, ...inner] = [block.down, ...block.inner].map((linear) => turned(planner.engine, linear));
  const batch = planner.batch([down, ...inner], tokens);
  const paired = block.linears.every(({ format }) => format.compute === 'bf16');
  const columns = (width: number): Bound => reserveColumns(planner, tokens, width, paired);

  const dyTiles = planner.reserveTiles(batch, [down]);
  const innerTiles = inner.map((linear) => planner.reserveTiles(batch, [linear]));
  const round = (more: Bound[]): Step => planner.map(batch, dModel, [dy], identity, [...dyTiles.values(), ...more]);
  const throughGate = (more: Bound[]): Step =>
    planner.project(batch, dyTiles, [down], {
      fn: gateGradientFunction(block.activation),
      extras: [...kept.inner, ...gateParameters(planner, block.activation)],
      sinks: [...innerTiles.flatMap((tiles, i) => [...tiles.values()].map((to) => taking(to, 1 + i))), ...more],
    });
  const toInput = planner.project(batch, innerTiles, inner, { fn: sum, extras: residual ? [dy] : [], sinks: [dx] });
  if (!targets) return [[round([])], [throughGate([])], [toInput]];

  const [x, dyColumns, hidden] = [dModel, dModel, dHidden].map(columns);
  const innerColumns = inner.map(() => columns(dHidden));
  const innerTargets = partsOf(targets).map(([, target]) => target);
  const prepare = [
    round([dyColumns]),
    planner.map(batch, dModel, [kept.input], identity, [x]),
    ...biasGradient(planner, block.down, dyColumns, targets.down),
  ];
  const middle = [
    throughGate([hidden, ...innerColumns].map(taking)),
    ...block.inner.flatMap((linear, i) => [
      weightGradient(planner, linear, { inputs: x, outputs: innerColumns[i] }, innerTargets[i]),
      ...biasGradient(planner, linear, innerColumns[i], innerTargets[i]),
    ]),
    weightGradient(planner, block.down, { inputs: hidden, outputs: dyColumns }, targets.down, 'inputs'),
  ];
  return [[inSequence(prepare)], [inSequence(middle)], [toInput]];
}
