/** Where layers meet back ends. Arguments arrive checked. */

import type { StoredProjections } from './formats/stored.js';
import type { TypeName } from './formats/types.js';

/** Called after every wait. It throws if the call must not go on. */
export type Check = () => void;

/** A function of each token. */
export interface TokenFunction {
  readonly outputWidth: number;
  /** Absent on a GPU. */
  runSync?(tokens: number, x: Float32Array, out: Float32Array): void;
  run(tokens: number, x: Float32Array, out: Float32Array, check: Check): Promise<void>;
}

export interface LayerInfo {
  readonly backend: 'native' | 'wasm' | 'webgpu';
  readonly isa: string;
  /** The most that a call uses. */
  readonly threads: number;
  /** The coarsest rounding that activations really get, which may be finer than was asked for. */
  readonly compute: 'f32' | 'bf16' | 'int8';
  /** The memory that holds the weights. */
  readonly bytes: number;
  /** Why the back end or the thread count is less than the default. */
  readonly fallbackReason?: string;
}

export interface LayerBackend {
  readonly forward: TokenFunction;
  /** For a result that a call fills, where there is a quicker way to one than a cleared array. */
  newArray?(count: number): Float32Array;
  info(): LayerInfo;
  /** No async call is running. */
  free(): void;
}

export interface DenseBackend extends LayerBackend {
  readonly hidden: TokenFunction;
  /** Of the matrices, as they are held. */
  readonly types: readonly TypeName[];
  /** The weights, widened to float32 as they are read. A band starts at a multiple of 32 rows. */
  read(check: Check): Promise<StoredProjections>;
}

export interface MixtureBackend extends LayerBackend {
  readonly logits: TokenFunction;
}
