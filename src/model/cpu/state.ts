/** What a batch's programs hand to one another. It is their `input` region, so they hold no address of it. */

import type { Block, Machine } from '../../cpu/machines/machine.js';
import { Offsets } from '../../cpu/offsets.js';
import { type Place, within } from '../../cpu/pool/program.js';
import { PAGE_ENTRY_BYTES, PAGE_POSITIONS } from '../kernels/cache.js';
import { fillAngles } from '../kernels/rotary.js';
import type { StoredDecoder } from '../stored.js';

/** Longer sequences go through a batch at a time. */
export const MAX_BATCH_TOKENS = 512;

/** One sequence's key-value cache. */
export interface Sequence {
  readonly pages: Block[];
  length: number;
}

export class BatchState {
  /** Rows of the model's width: the residual stream, what a mixture is given, and what it gives. */
  readonly residual: Place;
  readonly normalized: Place;
  readonly mixed: Place;
  readonly angles: Place;
  readonly ids: Place;
  readonly position: Place;
  readonly pages: Place;
  readonly block: Block;

  constructor(
    machine: Machine,
    private readonly model: Pick<StoredDecoder, 'shape' | 'frequencies'>,
  ) {
    const { dModel, headSize, contextLength } = model.shape;
    const tokens = Math.min(MAX_BATCH_TOKENS, contextLength);
    const offsets = new Offsets();
    const reserve = (bytes: number): Place => within('input', offsets.take(bytes));
    this.residual = reserve(4 * tokens * dModel);
    this.normalized = reserve(4 * tokens * dModel);
    this.mixed = reserve(4 * tokens * dModel);
    this.angles = reserve(4 * tokens * headSize);
    this.ids = reserve(4 * tokens);
    this.position = reserve(4);
    // Attention looks one entry ahead, to prefetch.
    this.pages = reserve(PAGE_ENTRY_BYTES * (Math.ceil(contextLength / PAGE_POSITIONS) + 1));
    this.block = machine.allocate(offsets.peak);
  }

  floats({ offset }: Place, count: number): Float32Array {
    return new Float32Array(this.block.bytes.buffer, this.block.bytes.byteOffset + offset, count);
  }

  private words({ offset }: Place, count: number): Uint32Array {
    return new Uint32Array(this.block.bytes.buffer, this.block.bytes.byteOffset + offset, count);
  }

  /** Says which tokens come next in a sequence, whose pages have room for them. */
  prepare({ pages, length }: Sequence, ids: ArrayLike<number>): void {
    const { shape, frequencies } = this.model;
    this.words(this.ids, ids.length).set(ids);
    this.words(this.position, 1)[0] = length;
    fillAngles(this.floats(this.angles, ids.length * shape.headSize), frequencies, length, ids.length);
    const table = this.words(this.pages, 2 * pages.length);
    for (let n = 0; n < pages.length; n++) {
      table[2 * n] = pages[n].address;
      table[2 * n + 1] = pages[n].address / 2 ** 32;
    }
  }
}
