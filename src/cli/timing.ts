/** Times whole calls through the public API. */

import type { FFN, MoE } from '../index.js';
import { fillUniform } from '../layers/random.js';

// Long enough for workers to start and the scheduler to be compiled.
const WARM_UP_MS = 200;
const SAMPLING_MS = 200;
const FEWEST_SAMPLES = 3;
const TOKEN_SEED = 1;
/** 4 GiB of input. */
const MOST_VALUES = 2 ** 30;

/** The same values on every run, between −1 and 1. */
export function sampleTokens(tokens: number, dModel: number): Float32Array {
  const most = Math.floor(MOST_VALUES / dModel);
  if (tokens > most) throw new RangeError(`--tokens must be at most ${most} at width ${dModel}, got ${tokens}`);
  return fillUniform(new Float32Array(tokens * dModel), TOKEN_SEED, 1);
}

export function elapsedMilliseconds(call: () => void): number {
  const start = performance.now();
  call();
  return performance.now() - start;
}

function sample(call: () => void, milliseconds: number, fewest: number): number[] {
  const times: number[] = [];
  const end = performance.now() + milliseconds;
  while (times.length < fewest || performance.now() < end) times.push(elapsedMilliseconds(call));
  return times;
}

export function medianMilliseconds(layer: FFN | MoE, x: Float32Array): number {
  const out = new Float32Array(x.length);
  const call = (): void => void layer.forwardSync(x, { out });
  sample(call, WARM_UP_MS, 1);
  const times = sample(call, SAMPLING_MS, FEWEST_SAMPLES).sort((a, b) => a - b);
  return times[times.length >> 1];
}
