/** Lends a decoder to one caller at a time, and ends its life safely. */

import type { CpuLayer } from '../cpu/backend.js';
import { CallQueue } from '../layers/queue.js';
import { Decoder } from './cpu/decoder.js';
import type { Sequence } from './cpu/state.js';
import type { PackedDecoder } from './cpu/weights.js';

export class Runner {
  private decoder?: Decoder;
  private readonly queue = new CallQueue();
  /** That of the call whose turn it is. */
  private signal?: AbortSignal;

  constructor({ set, threads }: CpuLayer, weights: PackedDecoder) {
    this.decoder = new Decoder(set, threads, weights, () => {
      this.current();
      this.signal?.throwIfAborted();
    });
  }

  current(): Decoder {
    if (!this.decoder) throw new Error('the model has been disposed');
    return this.decoder;
  }

  /** Runs `work` after all that was asked for earlier. */
  enqueue<T>(signal: AbortSignal | undefined, work: (decoder: Decoder) => Promise<T>): Promise<T> {
    return this.queue.add(() => {
      this.signal = signal;
      return work(this.current());
    });
  }

  /** The same, with a sequence of its own. */
  withSequence<T>(
    signal: AbortSignal | undefined,
    work: (decoder: Decoder, sequence: Sequence) => Promise<T>,
  ): Promise<T> {
    const sequence: Sequence = { pages: [], length: 0 };
    return this.enqueue(signal, (decoder) => work(decoder, sequence).finally(() => decoder.release(sequence)));
  }

  release(sequence: Sequence): void {
    this.decoder?.release(sequence);
  }

  dispose(): void {
    const { decoder } = this;
    this.decoder = undefined;
    // Workers may still be reading the weights for a call that is about to be rejected.
    this.queue.afterCalls(() => decoder?.free());
  }
}
