/** A recorded forward pass, and the checked calls of its backward one. */

import type { Check } from '../backend.js';
import { type Accumulator, type GradientSink, RowSink } from '../cpu/sinks.js';
import type { Tape, Trainer } from '../cpu/tape.js';
import { asWeights } from './arrays.js';
import { checkBoolean, checkFloats, checkKept, checkKeys, checkOut, describe } from './check.js';
import { checkGradientArrays, type GradientArrays, givenGradientArrays, newGradientArrays } from './grads.js';
import type { CallQueue } from './queue.js';
import type { BackwardOptions, Gradients, Vjp, VjpOptions } from './types.js';

/** What a layer's recorded passes and its optimisers share. */
export class Training {
  /** Goes up whenever the weights change. */
  version = 0;
  /** By optimiser. */
  readonly accumulators = new WeakMap<object, Accumulator>();

  constructor(
    readonly queue: CallQueue,
    /** Throws once the layer is disposed. */
    readonly trainer: () => Trainer,
  ) {}
}

export function checkVjpOptions(options: VjpOptions): VjpOptions {
  checkKeys('options', options, ['out', 'recompute', 'frozen']);
  const { out, recompute, frozen } = options;
  checkBoolean('recompute', recompute);
  checkBoolean('frozen', frozen);
  return { out, recompute, frozen };
}

interface BackwardCall {
  readonly tape: Tape;
  readonly dx: Float32Array;
  readonly accumulator?: Accumulator;
  readonly given?: GradientArrays;
}

export class Recording {
  private tape?: Tape;
  private version = -1;
  private readonly frozen: boolean;
  private readonly length: number;

  /** The arguments of the forward pass have been checked. */
  constructor(
    private readonly training: Training,
    private readonly tokens: number,
    { recompute = false, frozen = false }: VjpOptions,
  ) {
    const trainer = training.trainer();
    this.tape = trainer.record(recompute);
    this.frozen = frozen || trainer.frozenType !== undefined;
    this.length = tokens * trainer.block.up.inputs;
  }

  /** The check for an async pass, which reads and writes these arrays of the caller's. */
  private watching(name: string, input: Float32Array, out: Float32Array): Check {
    return () => {
      this.training.trainer();
      checkKept(name, input, this.length);
      checkKept('out', out, this.length);
    };
  }

  private output(out?: Float32Array): Float32Array {
    return out ?? this.training.trainer().newArray(this.length);
  }

  forwardSync(x: Float32Array, out?: Float32Array): Vjp<Gradients> {
    this.training.queue.checkUnchanging('vjpSync');
    const y = this.output(out);
    this.version = this.training.version;
    this.liveTape().forward.runSync(this.tokens, x, y);
    return this.result(y, (dy, options) => this.backwardSync(dy, options));
  }

  forward(x: Float32Array, out?: Float32Array): Promise<Vjp> {
    return this.training.queue.add(async () => {
      const y = this.output(out);
      this.version = this.training.version;
      await this.liveTape().forward.run(this.tokens, x, y, this.watching('x', x, y));
      return this.result(y, (dy, options) => this.backward(dy, options));
    });
  }

  private result<R>(y: Float32Array, backward: Vjp<R>['backward']): Vjp<R> {
    const dispose = (): void => {
      if (this.tape) this.training.queue.afterCalls(this.tape.free);
      this.tape = undefined;
    };
    return { y, backward, dispose, [Symbol.dispose]: dispose };
  }

  private liveTape(): Tape {
    if (!this.tape) throw new Error('this result of vjp has been disposed');
    return this.tape;
  }

  private checked(dy: Float32Array, options: BackwardOptions): BackwardCall {
    checkKeys('options', options, ['out', 'into', 'grads']);
    const { out, into, grads } = options;
    if (into !== undefined && grads !== undefined) throw new TypeError('into and grads exclude each other, got both');
    if (this.frozen && (into !== undefined || grads !== undefined)) {
      throw new TypeError(`${into ? 'into' : 'grads'} does not apply to a frozen pass, which gives only dx`);
    }
    const given = grads === undefined ? undefined : givenGradientArrays(this.training.trainer(), grads);
    checkFloats('dy', dy, this.length);
    checkOut(out, 'dy', dy);
    const accumulator = into && this.training.accumulators.get(into);
    if (into !== undefined && !accumulator) {
      throw new TypeError(
        `into must be an AdamW that was made with this layer and is not disposed, got ${describe(into)}`,
      );
    }
    return { tape: this.liveTape(), dx: this.output(out), accumulator, given };
  }

  /** Called when the pass's turn has come. */
  private begin({ dx, accumulator, given }: BackwardCall, staged: boolean): { result: Gradients; sink?: GradientSink } {
    const trainer = this.training.trainer();
    if (this.version !== this.training.version) {
      throw new Error('the weights have changed since this forward pass; call vjp again');
    }
    if (this.frozen || accumulator) return { result: { dx }, sink: accumulator };
    const arrays = given ?? newGradientArrays(trainer);
    return {
      result: { dx, grads: asWeights(arrays) },
      sink: new RowSink(trainer.engine.machine, arrays, staged && !!given),
    };
  }

  private backwardSync(dy: Float32Array, options: BackwardOptions = {}): Gradients {
    const call = this.checked(dy, options);
    const { tape, dx, accumulator, given } = call;
    const { queue } = this.training;
    queue.checkUnchanging('backward');
    if (accumulator && !queue.idle) {
      throw new Error(
        'a synchronous backward cannot add to an optimiser while the layer has async calls; await those first',
      );
    }
    if (given) checkGradientArrays(given, { dy, out: dx });
    const { result, sink } = this.begin(call, false);
    try {
      tape.backward(sink?.open(this.tokens)).runSync(this.tokens, dy, dx);
      sink?.commit();
      return result;
    } finally {
      sink?.close();
    }
  }

  private async backward(dy: Float32Array, options: BackwardOptions = {}): Promise<Gradients> {
    const call = this.checked(dy, options);
    const { tape, dx, given } = call;
    const watch = this.watching('dy', dy, dx);
    const check = (): void => {
      watch();
      if (given) checkGradientArrays(given, { dy, out: dx });
    };
    return this.training.queue.add(async () => {
      check();
      const { result, sink } = this.begin(call, true);
      try {
        await tape.backward(sink?.open(this.tokens)).run(this.tokens, dy, dx, check);
        sink?.commit();
        return result;
      } finally {
        sink?.close();
      }
    });
  }
}
