/// <reference lib="esnext.disposable" preserve="true" />

/** The public shapes of data and layers. */

import type { LayerInfo } from '../backend.js';
import type { Split } from '../formats/origin.js';
import type { Variant } from '../math/gates.js';
import type { Routes } from '../math/routing.js';

export type { LayerInfo };

/** An array that the library made, whose buffer is never a shared one. */
export type OwnFloats = Float32Array<ArrayBuffer>;

/** Row-major, as in ONNX Runtime and transformers.js. */
export interface Tensor<Values = Float32Array> {
  data: Values;
  dims: readonly number[];
}

/** Matrices carry `dims`, so that a transposed one is caught. Plain variants have no gate. */
export interface Weights<Values = Float32Array> {
  gate?: Tensor<Values>;
  up: Tensor<Values>;
  down: Tensor<Values>;
  gateBias?: Values;
  upBias?: Values;
  downBias?: Values;
}

export interface FusedWeights {
  gateUp: Tensor;
  down: Tensor;
  gateUpBias?: Float32Array;
  downBias?: Float32Array;
  split: Split;
}

export interface ForwardOptions {
  /** Where to write the result. It may be the input itself. */
  out?: Float32Array;
}

export interface BaseLayer extends Disposable {
  readonly dModel: number;
  readonly dHidden: number;
  readonly variant: Variant;
  /** The gate's parameters, where the variant has them. */
  readonly beta?: number;
  readonly limit?: number;
  readonly parameterCount: number;
  readonly info: LayerInfo;
  /** Any whole number of tokens, answered in kind. Long work stays off the event loop. */
  forward<X extends Float32Array | Tensor>(x: X, options?: ForwardOptions): Promise<X>;
  forwardSync<X extends Float32Array | Tensor>(x: X, options?: ForwardOptions): X;
  /** Frees the weights, and rejects the calls that have not ended. */
  dispose(): void;
}

export interface VjpOptions extends ForwardOptions {
  /** Keep only the input, and make the pre-activations again in the backward pass. */
  recompute?: boolean;
  /** Work out only `dx`. Quantised weights are always frozen. */
  frozen?: boolean;
}

export interface BackwardOptions {
  /** Where to write `dx`. It may be `dy` itself. */
  out?: Float32Array;
  /** An optimiser of this layer. The weights' gradients are added to its own, and not returned. */
  into?: Optimizer;
  /** Where to write the weights' gradients, such as an earlier call's `grads`. New arrays cost more to fill. */
  grads?: Weights;
}

/** `AdamW` of `swiglu/train`. */
export interface Optimizer {
  step(): Promise<void>;
}

export interface Gradients {
  dx: Float32Array;
  /** As [out, in]. Absent for frozen weights, and with `into`. */
  grads?: Weights;
}

/** A forward pass that can be differentiated, for as long as the weights stay as they are. */
export interface Vjp<Result = Promise<Gradients>> extends Disposable {
  readonly y: Float32Array;
  /** From the gradient of `y`. It may be called more than once. */
  backward(dy: Float32Array, options?: BackwardOptions): Result;
  /** Frees what was kept for `backward`, sooner than the garbage collector would. */
  dispose(): void;
}

export interface FFN extends BaseLayer {
  readonly kind: 'dense';
  /** Whether the input is added to the result, and whether each token is then scaled to unit length. */
  readonly residual: boolean;
  readonly normalize: boolean;
  /** The values between the gate and the down matrix, tokens × dHidden. */
  hidden(x: Float32Array): Promise<OwnFloats>;
  /** The stored values, widened, as [out, in]. */
  weights(): Promise<Weights<OwnFloats>>;
  vjp(x: Float32Array, options?: VjpOptions): Promise<Vjp>;
  /** Its `backward` is synchronous too. */
  vjpSync(x: Float32Array, options?: VjpOptions): Vjp<Gradients>;
}

export interface MoE extends BaseLayer {
  readonly kind: 'moe';
  readonly expertCount: number;
  readonly topK: number;
  /** tokens × topK of each, with a token's best expert first. The lower index wins a tie. */
  route(x: Float32Array): Promise<Routes>;
}
