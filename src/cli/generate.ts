/** `swiglu generate`: continues a prompt, and says how fast and where the time went. */

import type { Command } from 'commander';
import { printable } from '../checkpoint/error.js';
import type { GenerateOptions, GenerationStats, PhaseStats } from '../model/index.js';
import { checkGenerateOptions, DEFAULTS } from '../model/model.js';
import { addModelFlags, describeModel, type ModelFlags, openModel } from './model.js';
import { CHECKPOINT_FORMS, finiteNumber, positiveInteger, wholeNumber } from './options.js';
import { formatCount, formatShare, printJson, table } from './print.js';

/** Whatever could drive a terminal or reorder its text, but not line ends, tabs or the joiners inside emoji. */
const CONTROLS = /[^\P{Cc}\n\t]|[\u202a-\u202e\u2066-\u2069]/gu;

const STOP_REASONS: Record<NonNullable<GenerationStats['stopReason']>, string> = {
  end: 'The model ended its text.',
  maxTokens: 'Stopped at --max-tokens.',
  contextLength: "Stopped at the end of the model's context.",
};

export function addGenerate(program: Command): void {
  const command = program
    .command('generate')
    .summary('continue a prompt with a language model')
    .description("Stream a model's continuation of a prompt. Speeds go to standard error.")
    .argument('<checkpoint>', CHECKPOINT_FORMS)
    .argument('[prompt]', 'the text to continue, in quotes and as it stands: no chat template is applied', '')
    .option('--max-tokens <count>', 'the most tokens to add', positiveInteger, DEFAULTS.maxTokens)
    .option('--temperature <number>', '0 always takes the likeliest token', finiteNumber, DEFAULTS.temperature)
    .option('--top-p <share>', 'draw among the likeliest tokens that add up to this', finiteNumber, DEFAULTS.topP)
    .option('--seed <number>', 'for the same text again (default: a random one, which is shown)', wholeNumber);
  addModelFlags(command).action(generate);
}

/** Resolves to false once the reader has gone, as `head` does. */
const show = (text: string): Promise<boolean> =>
  new Promise((resolve, reject) =>
    process.stdout.write(text.replace(CONTROLS, printable), (error?: NodeJS.ErrnoException | null) =>
      error && error.code !== 'EPIPE' ? reject(error) : resolve(!error),
    ),
  );

const speedRow = (name: string, { tokens, milliseconds, feedForwardShare }: PhaseStats): string[] => [
  name,
  formatCount(tokens),
  formatCount(Number(((1000 * tokens) / milliseconds).toPrecision(3))),
  formatShare(feedForwardShare),
];

async function generate(
  checkpoint: string,
  prompt: string,
  { maxTokens, temperature, topP, seed, ...flags }: ModelFlags & GenerateOptions,
  command: Command,
): Promise<void> {
  const options = { maxTokens, temperature, topP, seed };
  // Mistakes in the flags come out before a load that may take minutes.
  checkGenerateOptions(options);
  using model = await openModel(checkpoint, flags);
  const generation = model.generate(prompt, options);
  const { stats } = generation;

  if (command.optsWithGlobals().json) {
    const [ids, texts]: [number[], string[]] = [[], []];
    for await (const { id, text } of generation) {
      ids.push(id);
      texts.push(text);
    }
    return printJson({ text: texts.join(''), ids, ...stats, ...describeModel(model).summary });
  }

  // `show` is told of a failed write too.
  process.stdout.on('error', () => {});
  await show(prompt);
  for await (const { text } of generation) if (!(await show(text))) return;
  await show('\n');
  const phases = (['prompt', 'generation'] as const).filter((name) => stats[name].tokens > 0);
  const headings = ['', 'tokens', 'tokens a second', 'feed-forward share'];
  const ending = `${STOP_REASONS[stats.stopReason ?? 'end']}${temperature ? ` The seed was ${stats.seed}.` : ''}`;
  const speeds = table([headings, ...phases.map((name) => speedRow(name, stats[name]))]);
  console.error(['', ...speeds, '', ending, ...describeModel(model).lines].map(printable).join('\n'));
}
