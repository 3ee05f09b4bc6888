import { ALIGNMENT, roundUp } from './machines/machine.js';

/** Lays arrays out one after another, each on a cache line of its own, in memory that is allocated later. */
export class Offsets {
  /** The bytes in use. Lower it, and later arrays take the same memory again. */
  used = 0;
  /** The most that has been in use, and so the size to allocate. */
  peak = 0;

  take(bytes: number): number {
    const offset = this.used;
    this.used += roundUp(bytes, ALIGNMENT);
    this.peak = Math.max(this.peak, this.used);
    return offset;
  }
}
