/** How work is divided on any GPU: to fit its limits, and to give it enough threads. */

import { BLOCK, blocksIn } from '../cpu/layout.js';

export interface Run {
  readonly first: number;
  readonly count: number;
}

/** Cuts `total` things, from `start` on, into runs of at most `most`. */
export const runs = (total: number, most: number, start = 0): Run[] =>
  Array.from({ length: Math.ceil(total / most) }, (_, i) => ({
    first: start + i * most,
    count: Math.min(most, total - i * most),
  }));

export const padded = (count: number): number => BLOCK * blocksIn(count);

/** The outputs that each buffer of a matrix holds. */
export function shardsOf(outputs: number, bytesEach: number, limit: { bytes: number; outputs: number }): Run[] {
  const blocks = Math.floor(Math.min(limit.bytes / bytesEach, limit.outputs) / BLOCK);
  if (blocks > 0) return runs(outputs, BLOCK * blocks);
  throw new RangeError(
    `${BLOCK} rows of a matrix must fit one buffer, which on this device is ${limit.bytes} bytes, got ${BLOCK * bytesEach}`,
  );
}

/** Enough that weights are read once for many multiplications, so that more would gain nothing. */
const MOST_TOKENS = 1024;
const MOST_SCRATCH_BYTES = 1 << 26;

/** How many tokens go through the block at a time, if rows of `width` floats must fit `bytes`. */
export function chunkTokens(width: number, bytes: number): number {
  const fitting = Math.floor(Math.min(bytes, MOST_SCRATCH_BYTES) / (4 * padded(width)));
  return Math.min(MOST_TOKENS, 2 ** Math.floor(Math.log2(fitting)));
}

/** With a few vector loads in flight each, these cover the memory latency of a large GPU. */
const THREADS_WANTED = 1 << 16;
const FEWEST_SLICES = 4;
export const MOST_SLICES = 64;

/**
 * One token has too few outputs to fill a GPU, so each sum is cut into slices. Slice s has records s, s + slices, and
 * so on. Every form of the product sums a slice from zero and adds the slices in order, which is why a token's bits do
 * not depend on its batch.
 */
export function slicesOf(outputs: number, inputs: number, outputsPerThread: number): number {
  const wanted = Math.min(blocksIn(inputs), (THREADS_WANTED * outputsPerThread) / outputs);
  return Math.max(FEWEST_SLICES, Math.min(MOST_SLICES, 2 ** Math.ceil(Math.log2(wanted))));
}
