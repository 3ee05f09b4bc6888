/** The gate and its derivative, as element-wise functions for maps and epilogues. */

import { floatBits } from '../compiler/builder.js';
import type { Vector } from '../compiler/ir.js';
import { type Gate, hiddenGradients, hiddenValue, variants } from '../math/gates.js';
import type { Elementwise } from './kernels/map.js';
import type { Bound, Planner } from './planner.js';

/** The gate as an epilogue. Its parameters are the last two values, so that they need no kernel of their own. */
export function gateFunction({ variant }: Gate): Elementwise {
  return {
    key: variant,
    apply(k, values) {
      const [beta, limit] = values.splice(-2);
      return hiddenValue<Vector>(k, variant, { beta, limit }, values[0], values[1]);
    },
  };
}

/** The same, with the pre-activations as further results. */
export function keepingGateFunction(gate: Gate): Elementwise {
  const { key, apply } = gateFunction(gate);
  return {
    key: `${key} keeping`,
    // Where `up` has a curve of its own, it is held beside that curve's value.
    registers: variants[gate.variant].linear ? 9 : 8,
    apply: (k, values) => [apply(k, [...values]), values.slice(0, -2)].flat(),
  };
}

/**
 * From the hidden values' gradient, the pre-activations and the gate's parameters.
 * Its results are the hidden values, then a gradient for each pre-activation.
 */
export function gateGradientFunction({ variant }: Gate): Elementwise {
  return {
    key: `${variant} gradient`,
    registers: 12,
    apply(k, values) {
      const [beta, limit] = values.splice(-2);
      const { hidden, gradients } = hiddenGradients<Vector>(
        k,
        variant,
        { beta, limit },
        values[0],
        values[1],
        values[2],
      );
      return [hidden, ...gradients];
    },
  };
}

export function gateParameters(planner: Planner, { beta = 0, limit = 0 }: Gate): Bound[] {
  return [beta, limit].map((value) => {
    const start = planner.table(1);
    planner.setWord(start.offset, floatBits(value));
    return { stream: { kind: 'scalars' }, start, stride: 0 };
  });
}
