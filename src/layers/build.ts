/** Makes a layer from a description of stored weights, wherever that came from. Shapes are checked here. */

import { denseOnCpu, mixtureOnCpu } from '../cpu/backend.js';
import { MAX_EXPERTS, MAX_WIDTH } from '../formats/limits.js';
import type { StoredDense, StoredLayer, StoredLinear, StoredMixture, StoredProjections } from '../formats/stored.js';
import { type Variant, variants } from '../math/gates.js';
import type { Routing } from '../math/routing.js';
import { checkFloats, checkInteger, required } from './check.js';
import { DenseLayer } from './dense.js';
import { MixtureLayer } from './mixture.js';
import { type DenseRunOptions, type GateOptions, onCpu, resolveGate } from './options.js';
import type { FFN, MoE } from './types.js';

/** Returns the count of parameters. */
function checkLinear(name: string, linear: StoredLinear | undefined, outputs: number, inputs: number): number {
  if (!linear) return 0;
  const { rows, columns } = linear.weight;
  if (rows !== outputs || columns !== inputs) {
    throw new RangeError(
      `${name} must have ${outputs} outputs and ${inputs} inputs, got ${rows} and ${columns}; is it transposed?`,
    );
  }
  if (linear.bias) checkFloats(`${name}Bias`, linear.bias, outputs);
  return outputs * inputs + (linear.bias ? outputs : 0);
}

/** Returns the count of parameters. */
function checkBlock(
  name: string,
  { gate, up, down }: StoredProjections,
  variant: Variant,
  dModel: number,
  dHidden = up.weight.rows,
): number {
  checkInteger('dModel', dModel, 1, MAX_WIDTH);
  checkInteger('dHidden', dHidden, 1, MAX_WIDTH);
  if (variants[variant].gated !== (gate !== undefined)) {
    throw new TypeError(
      `${name}.gate must be ${gate ? 'absent' : 'given'} for variant '${variant}', got ${gate ? 'one' : 'none'}`,
    );
  }
  return (
    checkLinear(`${name}.up`, up, dHidden, dModel) +
    checkLinear(`${name}.gate`, gate, dHidden, dModel) +
    checkLinear(`${name}.down`, down, dModel, dHidden)
  );
}

function checkRouting({ topK, selectionBias, groups }: Routing, experts: number): void {
  checkInteger('the number of experts', experts, 1, MAX_EXPERTS);
  if (selectionBias) checkFloats('selectionBias', selectionBias, experts);
  if (groups) {
    checkInteger('groups.count', required(groups.count), 1, experts);
    checkInteger('groups.keep', required(groups.keep), 1, groups.count);
    if (experts % groups.count)
      throw new RangeError(`groups.count must divide the ${experts} experts, got ${groups.count}`);
  }
  checkInteger('topK', required(topK), 1, groups ? (experts / groups.count) * groups.keep : experts);
}

export async function buildDense(stored: StoredDense, options: DenseRunOptions): Promise<FFN> {
  const { activation, residual, normalize, origin } = stored;
  const { rows: dHidden, columns: dModel } = stored.up.weight;
  const parameterCount = checkBlock('weights', stored, activation.variant, dModel);
  const settings = { activation, residual, normalize, origin };
  const shape = { dModel, dHidden, ...activation, parameterCount };
  const { backend } = options;
  if (backend === 'webgpu') return (await import('./webgpu.js')).denseOnWebGpu(shape, stored, settings, options);
  // A saved layer computes as it did, unless its weights are converted.
  const { dtype = 'bf16', compute = dtype === 'bf16' ? origin?.compute : undefined } = options;
  return new DenseLayer(shape, await denseOnCpu(stored, { ...options, backend, compute }), settings);
}

export async function buildMixture(stored: StoredMixture, given: DenseRunOptions): Promise<MoE> {
  const options = onCpu('a mixture of experts', given);
  const { experts, router, routing, shared, sharedGate } = stored;
  const { variant } = stored.activation;
  checkRouting(routing, experts.length);
  if (sharedGate && !shared) throw new TypeError('sharedGate applies only with a shared expert, got none');
  const { rows: dHidden, columns: dModel } = experts[0].up.weight;
  const parameterCount =
    experts.reduce((sum, expert, i) => sum + checkBlock(`experts[${i}]`, expert, variant, dModel, dHidden), 0) +
    checkLinear('router', router, experts.length, dModel) +
    (routing.selectionBias?.length ?? 0) +
    (shared ? checkBlock('shared', shared, variant, dModel) : 0) +
    checkLinear('sharedGate', sharedGate, 1, dModel);
  const shape = { dModel, dHidden, ...stored.activation, parameterCount };
  return new MixtureLayer(shape, await mixtureOnCpu(stored, options), routing);
}

/** The caller's gate options go over what is stored. */
export function buildLayer(stored: StoredLayer, options: GateOptions & DenseRunOptions = {}): Promise<FFN | MoE> {
  const complete = { ...stored, activation: resolveGate(options, stored.activation) };
  return complete.kind === 'dense' ? buildDense(complete, options) : buildMixture(complete, options);
}
