/** The loop of a generation, and its account of the time. */

import type { Stopwatch } from './cpu/decoder.js';
import type { Sequence } from './cpu/state.js';
import type { Runner } from './runner.js';
import { createSampler, type Sampling } from './sampling.js';
import type { ModelShape } from './stored.js';
import { TextStream } from './text/stream.js';
import type { Tokenizer } from './text/tokenizer.js';
import type { GeneratedToken, Generation, GenerationStats, PhaseStats } from './types.js';

export interface Request extends Sampling {
  readonly prompt: Uint32Array;
  readonly maxTokens: number;
  readonly signal?: AbortSignal;
}

/** A step is usually one program, which no clock can see into. The first few, and then one in this many, run in parts. */
const TIMED_STEP_INTERVAL = 16;
const FIRST_TIMED_STEPS = 3;

class Phase {
  readonly stats: PhaseStats = { tokens: 0, milliseconds: 0, feedForwardShare: 0 };
  private steps = 0;
  private readonly shares: number[] = [];

  async time<T>(tokens: number, step: (stopwatch?: Stopwatch) => Promise<T>): Promise<T> {
    const { stats, shares } = this;
    const isTimed = this.steps < FIRST_TIMED_STEPS || this.steps % TIMED_STEP_INTERVAL === 0;
    const stopwatch = isTimed ? { milliseconds: 0 } : undefined;
    const start = performance.now();
    const result = await step(stopwatch);
    const milliseconds = performance.now() - start;
    this.steps++;
    stats.tokens += tokens;
    stats.milliseconds += milliseconds;
    if (stopwatch) {
      // A browser's clock may not tick in a whole step.
      shares.push(stopwatch.milliseconds / milliseconds || 0);
      // The median, since a step that builds kernels or loses its core would swamp a mean.
      stats.feedForwardShare = shares.sort((a, b) => a - b)[shares.length >> 1];
    }
    return result;
  }
}

export function generate(
  runner: Runner,
  { contextLength }: ModelShape,
  tokenizer: Tokenizer | undefined,
  request: Request,
): Generation {
  const { prompt, maxTokens, temperature, seed, signal } = request;
  const [reading, writing] = [new Phase(), new Phase()];
  const stats: GenerationStats = { seed, prompt: reading.stats, generation: writing.stats };

  async function* tokens(): AsyncGenerator<GeneratedToken, void, undefined> {
    const sample = createSampler(request);
    const stream = tokenizer && new TextStream(tokenizer.decode, [...prompt]);
    const sequence: Sequence = { pages: [], length: 0 };
    const next = (phase: Phase, ids: Uint32Array): Promise<number> =>
      runner.enqueue(signal, (decoder) =>
        phase.time(ids.length, async (stopwatch) => sample(await decoder.next(sequence, ids, temperature, stopwatch))),
      );
    try {
      let id = await next(reading, prompt);
      for (let count = 1; ; count++) {
        if (tokenizer?.stops.has(id)) stats.stopReason = 'end';
        else if (count === maxTokens) stats.stopReason = 'maxTokens';
        else if (sequence.length === contextLength) stats.stopReason = 'contextLength';
        const isLast = stats.stopReason !== undefined;
        yield { id, text: stream?.push(id, isLast) ?? '' };
        if (isLast) return;
        id = await next(writing, Uint32Array.of(id));
      }
    } finally {
      runner.release(sequence);
    }
  }
  return Object.assign(tokens(), { stats });
}
