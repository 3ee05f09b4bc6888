import { unwrittenFloats } from '../cpu/arrays.js';
import { threadCount } from '../cpu/backend.js';
import { applyGate } from '../cpu/gate.js';
import { selectEngine } from '../cpu/select.js';
import { checkFloats, checkKeys, checkOut, lengthOf } from './check.js';
import { checkRunOptions, GATE_KEYS, type GateOptions, type RunOptions, resolveGate } from './options.js';

type Options = GateOptions & Pick<RunOptions, 'backend' | 'threads'>;

const KEYS = [...GATE_KEYS, 'backend', 'threads'];
const KEYS_WITH_OUT = [...KEYS, 'out'];

/** With `dh`, the gradients. The caller's getters all run before the arrays are checked. */
function run(
  g: Float32Array,
  u: Float32Array,
  dh: Float32Array[],
  options: Options & { out?: Float32Array },
): Float32Array[] {
  const { backend, threads, out } = options;
  checkRunOptions({ backend, threads });
  const gate = resolveGate(options);
  checkFloats('g', g);
  const length = lengthOf(g);
  checkFloats('u', u, length);
  for (const given of dh) checkFloats('dh', given, length);
  checkOut(out, 'g', g);
  checkOut(out, 'u', u);
  const { engine } = selectEngine(backend);
  const fresh = (): Float32Array => unwrittenFloats(engine.machine, length);
  const results = dh.length > 0 ? [fresh(), fresh()] : [out ?? fresh()];
  applyGate({ engine, threads: threadCount(threads), gate, operands: [...dh, g, u], results }, length);
  return results;
}

/** act(g) ⊙ u alone. `out` may be `g` or `u` itself. */
export function gate(g: Float32Array, u: Float32Array, options: Options & { out?: Float32Array } = {}): Float32Array {
  checkKeys('options', options, KEYS_WITH_OUT);
  return run(g, u, [], options)[0];
}

/** The gradients of `g` and `u`, given that of `gate(g, u)`. */
export function gateBackward(
  g: Float32Array,
  u: Float32Array,
  dh: Float32Array,
  options: Options = {},
): { dg: Float32Array; du: Float32Array } {
  checkKeys('options', options, KEYS);
  const [dg, du] = run(g, u, [dh], options);
  return { dg, du };
}
