/** Chooses the next token from logits. */

import { subSeed } from '../layers/random.js';
import { TOTAL_BLOCK } from './kernels/softmax.js';

export interface Sampling {
  readonly temperature: number;
  readonly topP: number;
  readonly seed: number;
}

/** Logits, whose weights are exp((logit − peak) / temperature). */
export interface Distribution {
  readonly logits: Float32Array;
  readonly peak: number;
  /** For each block of logits, the weight of those above `floor`. It is good until the next call. */
  blockTotals(floor: number): Float32Array;
}

function sum(weights: Float32Array | Float64Array): number {
  let total = 0;
  for (let i = 0; i < weights.length; i++) total += weights[i];
  return total;
}

/** An index, with a chance in proportion to its weight. `draw` is from 0 up to 1. */
function pick(weights: Float32Array | Float64Array, draw: number): number {
  let index = 0;
  // The draw has 32 bits, so what it leaves of the sum is far more than rounding can take.
  for (let left = draw * sum(weights); index < weights.length - 1 && left >= weights[index]; index++)
    left -= weights[index];
  return index;
}

/**
 * Each call draws the next token. With a temperature of 0, the lower id wins a tie.
 *
 * Top-p needs no sort. A token is in the nucleus if those that are likelier fall short of `topP`. If the one drawn is
 * not, neither is any less likely, so the next draw is among the likelier ones. That halves the weight, on average.
 */
export function createSampler({ temperature, topP, seed }: Sampling): (from: Distribution) => number {
  const weights = new Float64Array(TOTAL_BLOCK);
  let draws = 0;
  const draw = (): number => (subSeed(seed, draws++) >>> 0) / 2 ** 32;
  return ({ logits, peak, blockTotals }) => {
    if (temperature === 0) return logits.indexOf(peak);
    let totals = blockTotals(-Infinity);
    const needed = topP * sum(totals);
    for (let floor = -Infinity; ; ) {
      const first = TOTAL_BLOCK * pick(totals, draw());
      const count = Math.min(TOTAL_BLOCK, logits.length - first);
      for (let i = 0; i < count; i++) {
        weights[i] = logits[first + i] > floor ? Math.exp((logits[first + i] - peak) / temperature) : 0;
      }
      const id = first + pick(weights.subarray(0, count), draw());
      if (topP === 1) return id;
      floor = logits[id];
      totals = blockTotals(floor);
      if (sum(totals) < needed) return id;
    }
  };
}
