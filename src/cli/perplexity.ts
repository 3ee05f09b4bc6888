/** `swiglu perplexity`: how well a model predicts a text, and so what a cheaper format costs. */

import type { Command } from 'commander';
import { DEFAULTS } from '../model/model.js';
import { addModelFlags, describeModel, type ModelFlags, openModel } from './model.js';
import { CHECKPOINT_FORMS, filePath, positiveInteger } from './options.js';
import { countOf, formatCount, printResult } from './print.js';
import { withProgressBar } from './progress.js';
import { readText } from './text-file.js';

interface PerplexityFlags extends ModelFlags {
  readonly context?: number;
  readonly maxTokens?: number;
}

/** Tokenising takes over 100 bytes of the heap for each character. */
const MAX_CHARACTERS = 16e6;
/** Far above any text's average, so that only the start need be tokenised. */
const CHARACTERS_PER_TOKEN = 32;

export function addPerplexity(program: Command): void {
  const command = program
    .command('perplexity')
    .summary('measure how well a language model predicts a text')
    .description('Cut a text into windows and score the second half of each, as llama.cpp does. Lower is better.')
    .argument('<checkpoint>', CHECKPOINT_FORMS)
    .argument('<text>', 'a text file', filePath)
    .option(
      '--context <tokens>',
      `the length of a window (default: ${DEFAULTS.context}, or the model's context if shorter)`,
      positiveInteger,
    )
    .option('--max-tokens <count>', 'use only the start of the text', positiveInteger);
  addModelFlags(command).action(perplexity);
}

async function perplexity(
  checkpoint: string,
  path: string,
  { context, maxTokens, ...flags }: PerplexityFlags,
  command: Command,
): Promise<void> {
  const text = (await readText(path)).slice(0, maxTokens && CHARACTERS_PER_TOKEN * (maxTokens + 1));
  if (text.length > MAX_CHARACTERS) {
    throw new RangeError(
      `at most ${formatCount(MAX_CHARACTERS)} characters are scored, got ${formatCount(text.length)}; pass a --max-tokens up to ${formatCount(MAX_CHARACTERS / CHARACTERS_PER_TOKEN - 1)}`,
    );
  }
  using model = await openModel(checkpoint, flags);
  const ids = model.encode(text).slice(0, maxTokens);
  const start = performance.now();
  const result = await withProgressBar(
    (report) =>
      model.perplexity(ids, {
        context,
        onProgress: ({ windows, totalWindows }) => report({ loaded: windows, total: totalWindows }),
      }),
    { format: 'Scoring {bar} {value} of {total} windows, {eta_formatted} left', formatAmount: formatCount },
  );
  const milliseconds = performance.now() - start;
  const { summary, lines } = describeModel(model);
  const speed = formatCount(Math.round((1000 * result.windows * result.context) / milliseconds));
  printResult(command, { ...result, tokens: ids.length, milliseconds, ...summary }, [
    `Perplexity ${result.perplexity.toFixed(4)} ± ${result.standardError.toFixed(4)}`,
    `${formatCount(result.scoredTokens)} of ${countOf(ids.length, 'token')} scored, ` +
      `in ${countOf(result.windows, 'window')} of ${result.context}, at ${speed} tokens a second`,
    ...lines,
  ]);
}
