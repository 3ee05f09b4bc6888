/** Fits a block's tensors together, checking every shape, before any weight is read. */

import { MAX_EXPERTS, MAX_WIDTH } from '../../formats/limits.js';
import type { StoredMixture, StoredProjections } from '../../formats/stored.js';
import { rowRun, splitFused } from '../../formats/views.js';
import { type CheckpointError, quote } from '../error.js';
import type { Block } from './block.js';
import { type MixtureNames, matrixNames, type ProjectionNames } from './layouts.js';
import type { ReadTensor } from './matrices.js';
import { type BlockTensors, type LinearPlan, type Place, wrongShape } from './tensors.js';

export interface ProjectionsPlan {
  readonly dModel: number;
  readonly dHidden: number;
  readonly gated: boolean;
  readonly linears: readonly LinearPlan[];
  load(read: ReadTensor): Promise<StoredProjections>;
}

export interface MixturePlan {
  readonly experts: readonly ProjectionsPlan[];
  readonly shared?: ProjectionsPlan;
  readonly hasSelectionBias: boolean;
  load(
    read: ReadTensor,
  ): Promise<Omit<StoredMixture, 'kind' | 'activation' | 'routing'> & { selectionBias?: Float32Array }>;
}

export interface LayerPlan {
  /** The whole of a dense layer, or a mixture's first expert. */
  readonly projections: ProjectionsPlan;
  readonly mixture?: MixturePlan;
}

const misshapen = ({ name, rows, columns }: LinearPlan, expected: string): CheckpointError =>
  wrongShape({ name, shape: [rows, columns] }, expected);

function checkShape(linear: LinearPlan, expected: readonly number[], other: LinearPlan): void {
  if (linear.rows === expected[0] && linear.columns === expected[1]) return;
  const reason = `to match ${quote(other.name)} [${other.rows}, ${other.columns}]`;
  throw misshapen(linear, `[${expected.join(', ')}] ${reason}`);
}

/** The last rows of a projection. */
function tail(linear: LinearPlan, rows: number): LinearPlan {
  const first = linear.rows - rows;
  if (first < 0) return linear;
  const load: LinearPlan['load'] = async (read) => {
    const { weight, bias } = await linear.load(read);
    return { weight: rowRun(weight, first, rows), bias: bias?.slice(first) };
  };
  return { ...linear, rows, load };
}

function planProjections(
  tensors: BlockTensors,
  prefix: string,
  names: ProjectionNames,
  expert?: Place,
): ProjectionsPlan {
  const linear = (name: string): LinearPlan =>
    expert && name.includes('#')
      ? tensors.linear(prefix + name.replace('#', String(expert.index)))
      : tensors.linear(prefix + name, expert, names.transposed);
  const linears = matrixNames(names).map(linear);
  const [down, ...inputs] = linears.toReversed();
  const { rows: dModel, columns: dHidden } = down;
  if (Math.max(dModel, dHidden) > MAX_WIDTH) throw misshapen(down, `[up to ${MAX_WIDTH}, up to ${MAX_WIDTH}]`);
  const { split } = names;
  if (split) {
    const fused = names.afterAttention ? tail(inputs[0], 2 * dHidden) : inputs[0];
    checkShape(fused, [2 * dHidden, dModel], down);
    const load: ProjectionsPlan['load'] = async (read) => ({
      ...splitFused(await fused.load(read), split),
      down: await down.load(read),
    });
    return { dModel, dHidden, gated: true, linears: [fused, down], load };
  }
  for (const input of inputs) checkShape(input, [dHidden, dModel], down);
  const [up, gate] = inputs;
  const load: ProjectionsPlan['load'] = async (read) => ({
    gate: await gate?.load(read),
    up: await up.load(read),
    down: await down.load(read),
  });
  return { dModel, dHidden, gated: gate !== undefined, linears, load };
}

function planMixture(tensors: BlockTensors, { prefix, layout }: Block, names: MixtureNames): MixturePlan {
  const router = tensors.linear(prefix + names.router);
  const { rows: count, columns: dModel } = router;
  if (count > MAX_EXPERTS) throw misshapen(router, `[up to ${MAX_EXPERTS} experts, inputs]`);
  const downOf = ({ linears }: ProjectionsPlan): LinearPlan => linears[linears.length - 1];
  const experts: ProjectionsPlan[] = [];
  while (experts.length < count) {
    const expert = planProjections(tensors, prefix, layout.names, { index: experts.length, count });
    experts.push(expert);
    checkShape(router, [count, expert.dModel], downOf(expert));
    checkShape(downOf(expert), [dModel, experts[0].dHidden], downOf(experts[0]));
  }
  const isThere = (name: string | undefined): boolean => name !== undefined && tensors.has(prefix + name);
  const hasShared = names.shared && [...matrixNames(names.shared), names.sharedGate].some(isThere);
  const shared = hasShared ? planProjections(tensors, prefix, names.shared) : undefined;
  const sharedGate = shared && names.sharedGate ? tensors.linear(prefix + names.sharedGate) : undefined;
  if (shared) checkShape(downOf(shared), [dModel, shared.dHidden], router);
  if (sharedGate) checkShape(sharedGate, [1, dModel], router);
  const selectionBias = isThere(names.selectionBias) ? tensors.vector(prefix + names.selectionBias, count) : undefined;

  const load: MixturePlan['load'] = async (read) => {
    const loaded: StoredProjections[] = [];
    for (const expert of experts) loaded.push(await expert.load(read));
    return {
      experts: loaded,
      router: await router.load(read),
      shared: await shared?.load(read),
      sharedGate: await sharedGate?.load(read),
      selectionBias: await selectionBias?.(read),
    };
  };
  return { experts, shared, hasSelectionBias: selectionBias !== undefined, load };
}

export function planLayer(tensors: BlockTensors, block: Block): LayerPlan {
  const { prefix, layout } = block;
  if (!layout.mixture) return { projections: planProjections(tensors, prefix, layout.names) };
  const mixture = planMixture(tensors, block, layout.mixture);
  return { projections: mixture.experts[0], mixture };
}
