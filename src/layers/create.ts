/** Layers from the caller's arrays, or from a seed. */

import { MAX_WIDTH } from '../formats/limits.js';
import type { StoredProjections } from '../formats/stored.js';
import { variants } from '../math/gates.js';
import type { Routing } from '../math/routing.js';
import { buildDense, buildMixture } from './build.js';
import { checkBoolean, checkChoice, checkFloats, checkInteger, checkKeys, checkPositive, describe } from './check.js';
import {
  checkDenseRunOptions,
  DENSE_RUN_KEYS,
  type DenseRunOptions,
  GATE_KEYS,
  type GateOptions,
  type RunOptions,
  resolveGate,
} from './options.js';
import { subSeed } from './random.js';
import { hiddenWidth, PLAIN_EXPANSION } from './sizing.js';
import type { FFN, FusedWeights, MoE, Tensor, Weights } from './types.js';
import type { WebGpuFFN } from './webgpu-types.js';
import { givenLinear, givenProjections, LAYOUTS, type MatrixLayout, seededLinear } from './weights.js';

export interface FFNOptions extends GateOptions, DenseRunOptions {
  /** Default: drawn from `seed` as nn.Linear would. */
  weights?: Weights | FusedWeights;
  /** PyTorch's (the default), or the paper's xW. */
  layout?: MatrixLayout;
  dModel?: number;
  /** Default: from `weights`, else hiddenWidth(dModel) when gated and 4·dModel when plain. */
  dHidden?: number;
  /** Rounds the default dHidden up. */
  multipleOf?: number;
  bias?: boolean;
  seed?: number;
  /** x + FFN(x). */
  residual?: boolean;
  /** Then unit L2 norm, as in YOLOE. */
  normalize?: boolean;
}

/** Routing is Mixtral's by default: softmax, top k, renormalise. */
export interface MoEOptions extends GateOptions, RunOptions, Partial<Routing> {
  experts: readonly (Weights | FusedWeights)[];
  /** [experts, dModel] */
  router: Tensor;
  topK: number;
  routerBias?: Float32Array;
  layout?: MatrixLayout;
  /** An expert that runs on every token. */
  shared?: Weights | FusedWeights;
  /** [1, dModel]: the sigmoid of its result multiplies the shared expert's output. */
  sharedGate?: Tensor;
}

const COMMON_KEYS = [...GATE_KEYS, ...DENSE_RUN_KEYS, 'layout'];
const FFN_KEYS = [
  ...COMMON_KEYS,
  'weights',
  'dModel',
  'dHidden',
  'multipleOf',
  'bias',
  'seed',
  'residual',
  'normalize',
];
const ROUTING_KEYS = ['topK', 'scoring', 'renormalize', 'scale', 'selectionBias', 'groups'];
const MOE_KEYS = [...COMMON_KEYS, ...ROUTING_KEYS, 'experts', 'router', 'routerBias', 'shared', 'sharedGate'];

/** Returns a copy, since the caller may change the options while weights are packed. */
function checkCommon<T extends FFNOptions | MoEOptions>(options: T, keys: readonly string[]): T {
  checkKeys('options', options, keys);
  const copy = { ...options };
  checkDenseRunOptions(copy);
  checkChoice('layout', copy.layout, LAYOUTS);
  return copy;
}

function refuse(options: FFNOptions, names: readonly (keyof FFNOptions)[], when: string): void {
  const name = names.find((candidate) => options[candidate] !== undefined);
  if (name) throw new TypeError(`${name} does not apply ${when}, got ${describe(options[name])}`);
}

function fromWeights(options: FFNOptions, weights: Weights | FusedWeights): StoredProjections {
  refuse(options, ['multipleOf', 'seed'], 'when weights are given');
  const stored = givenProjections('weights', weights, options.layout);
  const bias = [stored.gate, stored.up, stored.down].some((linear) => linear?.bias);
  const found = { dModel: stored.up.weight.columns, dHidden: stored.up.weight.rows, bias };
  for (const name of ['dModel', 'dHidden', 'bias'] as const) {
    if (options[name] === undefined || options[name] === found[name]) continue;
    throw new RangeError(`${name} must be ${found[name]} as in the weights, got ${options[name]}`);
  }
  return stored;
}

function fromSeed(options: FFNOptions, gated: boolean): StoredProjections {
  refuse(options, ['layout'], 'without weights');
  if (options.dHidden !== undefined) refuse(options, ['multipleOf'], 'when dHidden is given');
  const { dModel, multipleOf = 1, bias = false, seed = 0 } = options;
  if (dModel === undefined) throw new TypeError('dModel or weights must be given, got neither');
  checkInteger('multipleOf', multipleOf, 1, MAX_WIDTH);
  checkInteger('seed', seed, 0, Number.MAX_SAFE_INTEGER);
  const plainWidth = multipleOf * Math.ceil((PLAIN_EXPANSION * dModel) / multipleOf);
  const { dHidden = gated ? hiddenWidth(dModel, { multipleOf }) : plainWidth } = options;
  checkInteger('dHidden', dHidden, 1, MAX_WIDTH);
  return {
    gate: gated ? seededLinear(subSeed(seed, 0), dHidden, dModel, bias) : undefined,
    up: seededLinear(subSeed(seed, 1), dHidden, dModel, bias),
    down: seededLinear(subSeed(seed, 2), dModel, dHidden, bias),
  };
}

export function createFFN(options: FFNOptions & { backend: 'webgpu' }): Promise<WebGpuFFN>;
export function createFFN(options: FFNOptions): Promise<FFN>;
export async function createFFN(given: FFNOptions): Promise<FFN> {
  const options = checkCommon(given, FFN_KEYS);
  const { weights, residual, normalize } = options;
  for (const name of ['dModel', 'dHidden'] as const) checkInteger(name, options[name], 1, MAX_WIDTH);
  for (const name of ['bias', 'residual', 'normalize'] as const) checkBoolean(name, options[name]);
  const activation = resolveGate(options);
  const projections =
    weights === undefined ? fromSeed(options, variants[activation.variant].gated) : fromWeights(options, weights);
  return buildDense({ kind: 'dense', ...projections, activation, residual, normalize }, options);
}

function routingFrom({
  topK,
  scoring = 'softmax',
  renormalize = true,
  scale = 1,
  selectionBias,
  groups,
}: MoEOptions): Routing {
  checkChoice('scoring', scoring, ['softmax', 'sigmoid']);
  checkBoolean('renormalize', renormalize);
  checkPositive('scale', scale);
  if (selectionBias !== undefined) checkFloats('selectionBias', selectionBias);
  if (groups !== undefined) checkKeys('groups', groups, ['count', 'keep']);
  return { topK, scoring, renormalize, scale, selectionBias: selectionBias?.slice(), groups: groups && { ...groups } };
}

export async function createMoE(given: MoEOptions): Promise<MoE> {
  const options = checkCommon(given, MOE_KEYS);
  const { experts, router, routerBias, shared, sharedGate, layout } = options;
  if (!Array.isArray(experts)) throw new TypeError(`experts must be an array of weights, got ${describe(experts)}`);
  return buildMixture(
    {
      kind: 'moe',
      activation: resolveGate(options),
      experts: Array.from(experts, (expert, i) => givenProjections(`experts[${i}]`, expert, layout)),
      router: givenLinear('router', router, 'routerBias', routerBias, layout),
      routing: routingFrom(options),
      shared: shared === undefined ? undefined : givenProjections('shared', shared, layout),
      sharedGate: sharedGate === undefined ? undefined : givenLinear('sharedGate', sharedGate, '', undefined, layout),
    },
    options,
  );
}
