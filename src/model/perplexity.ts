/** Perplexity by llama.cpp's method, so that the figures can be compared. */

import { checkFinite } from './cpu/decoder.js';
import type { Runner } from './runner.js';
import type { Perplexity, PerplexityOptions } from './types.js';

/** `start` replaces the first token of every window, for a model that expects it at the start of a text. */
export async function measurePerplexity(
  runner: Runner,
  ids: Uint32Array,
  start: number | undefined,
  { context, signal, onProgress }: PerplexityOptions & { context: number },
): Promise<Perplexity> {
  const totalWindows = Math.floor(ids.length / context);
  let [scoredTokens, sum, squares] = [0, 0, 0];
  for (let windows = 1; ; windows++) {
    const window = ids.slice((windows - 1) * context, windows * context);
    window[0] = start ?? window[0];
    // Each token that is scored has at least half a window before it.
    const losses = await runner.withSequence(signal, (decoder, sequence) =>
      decoder.losses(sequence, window, context >> 1),
    );
    for (const loss of losses) {
      sum += loss;
      squares += loss ** 2;
    }
    scoredTokens += losses.length;
    checkFinite(sum);
    const mean = sum / scoredTokens;
    const variance = Math.max(0, squares / scoredTokens - mean ** 2) / Math.max(1, scoredTokens - 1);
    const perplexity = Math.exp(mean);
    const result = { perplexity, standardError: perplexity * Math.sqrt(variance), context, windows, scoredTokens };
    onProgress?.({ ...result, totalWindows });
    if (windows === totalWindows) return result;
  }
}
