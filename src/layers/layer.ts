/** What dense layers and mixtures share: checked calls, their queue, and disposal. */

import type { LayerBackend, TokenFunction } from '../backend.js';
import type { Gate, Variant } from '../math/gates.js';
import { checkFloats, checkKept, checkKeys, checkOut, checkTensor, describe, isFloats, lengthOf } from './check.js';
import { CallQueue } from './queue.js';
import type { BaseLayer, ForwardOptions, LayerInfo, OwnFloats, Tensor } from './types.js';

export interface Shape extends Gate {
  readonly dModel: number;
  readonly dHidden: number;
  readonly parameterCount: number;
}

interface Call {
  readonly tokens: number;
  readonly x: Float32Array;
  readonly out: Float32Array;
  readonly dims?: number[];
}

const FORWARD_KEYS = ['out'];

export abstract class Layer<Backend extends LayerBackend> implements BaseLayer {
  readonly dModel: number;
  readonly dHidden: number;
  readonly variant: Variant;
  readonly beta?: number;
  readonly limit?: number;
  readonly parameterCount: number;

  // Sizes that reach generated code are kept where callers cannot assign to them.
  readonly #width: number;
  readonly #info: () => LayerInfo;
  #backend?: Backend;
  readonly #queue: CallQueue;

  constructor(shape: Shape, backend: Backend, queue = new CallQueue()) {
    const { dModel, dHidden, variant, beta, limit, parameterCount } = shape;
    this.dModel = dModel;
    this.dHidden = dHidden;
    this.variant = variant;
    this.beta = beta;
    this.limit = limit;
    this.parameterCount = parameterCount;
    this.#width = dModel;
    this.#info = backend.info;
    this.#backend = backend;
    this.#queue = queue;
  }

  get info(): LayerInfo {
    return this.#info();
  }

  protected backend(): Backend {
    if (!this.#backend) throw new Error('the layer has been disposed');
    return this.#backend;
  }

  protected newArray(count: number): OwnFloats {
    return (this.backend().newArray?.(count) as OwnFloats | undefined) ?? new Float32Array(count);
  }

  protected onlyOnCpu(what: string): never {
    throw new TypeError(`${what} needs backend 'native' or 'wasm', and this layer is on '${this.info.backend}'`);
  }

  protected countTokens(x: Float32Array): number {
    checkFloats('x', x);
    const tokens = lengthOf(x) / this.#width;
    if (Number.isInteger(tokens)) return tokens;
    throw new RangeError(`x must have a multiple of dModel (${this.#width}) values, got ${lengthOf(x)}`);
  }

  /** The caller's getters all run first, so that none can change an array after it has been checked. */
  #prepare(input: Float32Array | Tensor, options?: ForwardOptions): Call {
    if (options !== undefined) checkKeys('options', options, FORWARD_KEYS);
    const given = options?.out;
    const isTensor = !isFloats(input) && typeof input === 'object' && input !== null && 'dims' in input;
    const tensor = isTensor ? checkTensor('x', input) : undefined;
    if (tensor && tensor.dims.at(-1) !== this.#width) {
      throw new RangeError(`x.dims must end in dModel (${this.#width}), got ${describe(tensor.dims)}`);
    }
    const x = tensor ? tensor.data : (input as Float32Array);
    const tokens = this.countTokens(x);
    checkOut(given, 'x', x);
    return { tokens, x, out: given ?? this.newArray(tokens * this.#width), dims: tensor?.dims };
  }

  /** Runs `work` after all earlier async calls on this layer. */
  protected enqueue<T>(work: () => Promise<T>): Promise<T> {
    this.backend();
    return this.#queue.add(work);
  }

  protected run(fn: TokenFunction, tokens: number, x: Float32Array, out: Float32Array): Promise<void> {
    const [inputLength, outputLength] = [tokens * this.#width, tokens * fn.outputWidth];
    return fn.run(tokens, x, out, () => {
      this.backend();
      checkKept('x', x, inputLength);
      checkKept('out', out, outputLength);
    });
  }

  forwardSync<X extends Float32Array | Tensor>(input: X, options?: ForwardOptions): X {
    const { tokens, x, out, dims } = this.#prepare(input, options);
    this.#queue.checkUnchanging('forwardSync');
    (this.backend().forward.runSync ?? this.onlyOnCpu('forwardSync'))(tokens, x, out);
    return (dims ? { data: out, dims } : out) as X;
  }

  async forward<X extends Float32Array | Tensor>(input: X, options?: ForwardOptions): Promise<X> {
    const { tokens, x, out, dims } = this.#prepare(input, options);
    await this.enqueue(() => this.run(this.backend().forward, tokens, x, out));
    return (dims ? { data: out, dims } : out) as X;
  }

  dispose(): void {
    const backend = this.#backend;
    this.#backend = undefined;
    // Workers may still be reading the weights for a call that is about to be rejected.
    if (backend) this.#queue.afterCalls(backend.free);
  }

  [Symbol.dispose](): void {
    this.dispose();
  }
}
