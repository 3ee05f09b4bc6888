/** The variants of the block. A new gate is one entry here. */

import type { Arithmetic } from './arithmetic.js';
import { normalCdf, sigmoid } from './functions.js';

export interface GateParameters<T> {
  readonly beta: T;
  readonly limit: T;
}

export interface VariantDefinition {
  /** Whether the block has a gate matrix. A plain block's activation is applied to `up`. */
  readonly gated: boolean;
  /** The parameters that apply, with their defaults. */
  readonly defaults: Partial<GateParameters<number>>;
  activate<T>(m: Arithmetic<T>, z: T, parameters: GateParameters<T>): T;
  /** What the activation is multiplied by, where that is not `up` itself. */
  linear?<T>(m: Arithmetic<T>, up: T, parameters: GateParameters<T>): T;
}

type Activation = VariantDefinition['activate'];

const LARGEST_FLOAT = 3.4028234e38;
const SMALLEST_NORMAL_FLOAT = 2 ** -126;
const TANH_GELU_SLOPE = 2 * Math.sqrt(2 / Math.PI);

/** z·share, with the limit 0 where an infinite z meets a share of 0. */
const damp = <T>(m: Arithmetic<T>, z: T, share: T): T => m.ifLess(share, SMALLEST_NORMAL_FLOAT, 0, m.mul(z, share));

const clamp = <T>(m: Arithmetic<T>, x: T, low: T | number, high: T | number): T => m.min(high, m.max(low, x));

const relu: Activation = (m, z) => m.max(0, z);
const gelu: Activation = (m, z) => damp(m, z, normalCdf(m, z));
// The clamp keeps β = 0 from making a NaN of an infinite z.
const swish: Activation = (m, z, { beta }) =>
  damp(m, z, sigmoid(m, m.mul(beta, clamp(m, z, -LARGEST_FLOAT, LARGEST_FLOAT))));
// ½(1 + tanh t) = σ(2t), which neither cancels nor overflows.
const geluTanh: Activation = (m, z) =>
  damp(m, z, sigmoid(m, m.mul(z, m.fma(m.mul(z, z), TANH_GELU_SLOPE * 0.044715, TANH_GELU_SLOPE))));

const definitions = {
  swiglu: { gated: true, defaults: { beta: 1 }, activate: swish },
  geglu: { gated: true, defaults: {}, activate: gelu },
  'geglu-tanh': { gated: true, defaults: {}, activate: geluTanh },
  reglu: { gated: true, defaults: {}, activate: relu },
  glu: { gated: true, defaults: {}, activate: (m, z) => sigmoid(m, z) },
  bilinear: { gated: true, defaults: {}, activate: (_, z) => z },
  'swiglu-clamped': {
    gated: true,
    defaults: { beta: 1.702, limit: 7 },
    activate: (m, z, parameters) => swish(m, m.min(parameters.limit, z), parameters),
    linear: (m, up, { limit }) => m.add(clamp(m, up, m.sub(0, limit), limit), 1),
  },
  relu: { gated: false, defaults: {}, activate: relu },
  gelu: { gated: false, defaults: {}, activate: gelu },
  'gelu-tanh': { gated: false, defaults: {}, activate: geluTanh },
  swish: { gated: false, defaults: { beta: 1 }, activate: swish },
} satisfies Record<string, VariantDefinition>;

export type Variant = keyof typeof definitions;

export const variants: Readonly<Record<Variant, VariantDefinition>> = definitions;

/** A variant with its parameters. Those left out take the variant's defaults. */
export interface Gate extends Partial<GateParameters<number>> {
  readonly variant: Variant;
}

/** The hidden value, from the gate's and the up matrix's results. A plain variant has only one of them, `z`. */
export function hiddenValue<T>(m: Arithmetic<T>, variant: Variant, parameters: GateParameters<T>, z: T, up?: T): T {
  const { activate, linear } = variants[variant];
  const activated = activate(m, z, parameters);
  return up === undefined ? activated : m.mul(activated, linear ? linear(m, up, parameters) : up);
}
