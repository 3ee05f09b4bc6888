import { gateOnCpu } from '../cpu/backend.js';
import { checkFloats, checkKeys, lengthOf } from './check.js';
import { checkRunOptions, GATE_KEYS, type GateOptions, type RunOptions, resolveGate } from './options.js';

/** act(g) ⊙ u alone. */
export function gate(
  g: Float32Array,
  u: Float32Array,
  options: GateOptions & Pick<RunOptions, 'backend'> = {},
): Float32Array {
  checkKeys('options', options, [...GATE_KEYS, 'backend']);
  checkRunOptions(options);
  const { backend } = options;
  const activation = resolveGate(options);
  checkFloats('g', g);
  checkFloats('u', u, lengthOf(g));
  const out = new Float32Array(lengthOf(g));
  gateOnCpu(activation, [g, u], out, backend);
  return out;
}
