/** The variants of the block. A new gate is one entry here. */

import type { Arithmetic } from './arithmetic.js';
import { type Curve, normalCdf, sigmoid } from './functions.js';

export interface GateParameters<T> {
  readonly beta: T;
  readonly limit: T;
}

export interface VariantDefinition {
  /** Whether the block has a gate matrix. A plain block's activation is applied to `up`. */
  readonly gated: boolean;
  /** What the configs of transformers call its activation. */
  readonly configNames?: readonly string[];
  /** The parameters that apply, with their defaults. */
  readonly defaults: Partial<GateParameters<number>>;
  activate<T>(m: Arithmetic<T>, z: T, parameters: GateParameters<T>): Curve<T>;
  /** What the activation is multiplied by, where that is not `up` itself. */
  linear?<T>(m: Arithmetic<T>, up: T, parameters: GateParameters<T>): Curve<T>;
}

/** What a gated variant and a plain one have in common. */
type Activation = Omit<VariantDefinition, 'gated'>;

const LARGEST_FLOAT = 3.4028234e38;
const SMALLEST_NORMAL_FLOAT = 2 ** -126;
const TANH_GELU_LINEAR = 2 * Math.sqrt(2 / Math.PI);
const TANH_GELU_CUBIC = 0.044715 * TANH_GELU_LINEAR;

/** z·share, with the limit 0 where an infinite z meets a share of 0. */
const damp = <T>(m: Arithmetic<T>, z: T, share: T): T => m.ifLess(share, SMALLEST_NORMAL_FLOAT, 0, m.mul(z, share));

const clamp = <T>(m: Arithmetic<T>, x: T, low: T | number, high: T | number): T => m.min(high, m.max(low, x));

/** z·share(t(z)). `stretch` gives z·t′(z). */
function selfGated<T>(m: Arithmetic<T>, z: T, share: Curve<T>, stretch: () => T): Curve<T> {
  return { value: damp(m, z, share.value), slope: () => m.add(damp(m, stretch(), share.slope()), share.value) };
}

const relu: Activation = {
  configNames: ['relu'],
  defaults: {},
  activate(m, z) {
    const value = m.max(0, z);
    return { value, slope: () => m.ifLess(0, z, 1, value) };
  },
};

const gelu: Activation = {
  configNames: ['gelu', 'gelu_python'],
  defaults: {},
  activate: (m, z) => selfGated(m, z, normalCdf(m, z), () => z),
};

const geluTanh: Activation = {
  configNames: ['gelu_new', 'gelu_pytorch_tanh', 'gelu_python_tanh', 'gelu_fast', 'gelu_accurate'],
  defaults: {},
  // ½(1 + tanh t) = σ(2t), which neither cancels nor overflows.
  activate(m, z) {
    const cubic = (factor: number) => m.mul(z, m.fma(m.mul(z, z), factor * TANH_GELU_CUBIC, TANH_GELU_LINEAR));
    return selfGated(m, z, sigmoid(m, cubic(1)), () => cubic(3));
  },
};

const swish: Activation = {
  configNames: ['silu', 'swish', 'swiglu'],
  defaults: { beta: 1 },
  activate(m, z, { beta }) {
    // The clamp keeps β = 0 from making a NaN of an infinite z.
    const t = m.mul(beta, clamp(m, z, -LARGEST_FLOAT, LARGEST_FLOAT));
    return selfGated(m, z, sigmoid(m, t), () => t);
  },
};

const definitions = {
  swiglu: { gated: true, ...swish },
  geglu: { gated: true, ...gelu },
  'geglu-tanh': { gated: true, ...geluTanh },
  reglu: { gated: true, ...relu },
  glu: { gated: true, configNames: ['sigmoid'], defaults: {}, activate: (m, z) => sigmoid(m, z) },
  bilinear: {
    gated: true,
    configNames: ['linear'],
    defaults: {},
    activate: (m, z) => ({ value: z, slope: () => m.add(0, 1) }),
  },
  'swiglu-clamped': {
    gated: true,
    defaults: { beta: 1.702, limit: 7 },
    // As in PyTorch, a clamp has no slope at its bounds.
    activate(m, z, parameters) {
      const { value, slope } = swish.activate(m, m.min(parameters.limit, z), parameters);
      return { value, slope: () => m.ifLess(z, parameters.limit, slope(), 0) };
    },
    linear: (m, up, { limit }) => ({
      value: m.add(clamp(m, up, m.sub(0, limit), limit), 1),
      slope: () => m.ifLess(m.abs(up), limit, 1, 0),
    }),
  },
  relu: { gated: false, ...relu },
  gelu: { gated: false, ...gelu },
  'gelu-tanh': { gated: false, ...geluTanh },
  swish: { gated: false, ...swish },
} satisfies Record<string, VariantDefinition>;

export type Variant = keyof typeof definitions;

export const variants: Readonly<Record<Variant, VariantDefinition>> = definitions;

/** The variant, gated or plain, whose activation a config calls by this name. */
export const variantNamed = (configName: string, gated: boolean): Variant | undefined =>
  (Object.keys(variants) as Variant[]).find(
    (variant) => variants[variant].gated === gated && variants[variant].configNames?.includes(configName),
  );

/** A variant with its parameters. Those left out take the variant's defaults. */
export interface Gate extends Partial<GateParameters<number>> {
  readonly variant: Variant;
}

/** The hidden value, from the gate's and the up matrix's results. A plain variant has only one of them, `z`. */
export function hiddenValue<T>(m: Arithmetic<T>, variant: Variant, parameters: GateParameters<T>, z: T, up?: T): T {
  const { activate, linear } = variants[variant];
  const { value } = activate(m, z, parameters);
  return up === undefined ? value : m.mul(value, linear ? linear(m, up, parameters).value : up);
}

/** The hidden value again, and what its gradient `dh` gives for `z` and for `up`, if there is one. */
export function hiddenGradients<T>(
  m: Arithmetic<T>,
  variant: Variant,
  parameters: GateParameters<T>,
  dh: T,
  z: T,
  up?: T,
): { hidden: T; gradients: T[] } {
  const { activate, linear } = variants[variant];
  const { value, slope } = activate(m, z, parameters);
  const dz = m.mul(slope(), dh);
  if (up === undefined) return { hidden: value, gradients: [dz] };
  const curve = linear?.(m, up, parameters);
  const factor = curve?.value ?? up;
  const dUp = m.mul(curve ? m.mul(curve.slope(), dh) : dh, value);
  return { gradients: [m.mul(dz, factor), dUp], hidden: m.mul(value, factor) };
}
