/** `swiglu compare`: Shazeer's comparison of feed-forward blocks, on the user's own text. */

import { createHash } from 'node:crypto';
import { totalmem } from 'node:os';
import { basename } from 'node:path';
import type { Command } from 'commander';
import { printable } from '../../checkpoint/error.js';
import { checkRunOptions } from '../../layers/options.js';
import { HEAD_SIZE, layoutOf, QUERY_BLOCK } from '../../model/train/layout.js';
import type { Recipe } from '../../model/train/run.js';
import { bytesNeeded, MOST_PASSES, sequencesIn } from '../../model/train/text.js';
import { SHARDS, trainerBytes } from '../../model/train/trainer.js';
import { backendOption, between, filePath, multiple, positiveInteger, threadsOption } from '../options.js';
import { countOf, formatBytes, formatCount, printResult, table } from '../print.js';
import { readText } from '../text-file.js';
import { type ExperimentOptions, finishExperiment } from './experiment.js';
import { Folder, recordOf } from './folder.js';
import { findingsOf, MOST_SEEDS } from './results.js';
import { cellsOf, describeSetting, HEADINGS, NOTES, verdictsOf } from './wording.js';

interface CompareFlags extends Recipe, ExperimentOptions {
  readonly output: string;
  readonly seeds: number;
}

/** Kernels reach all of a trainer's memory by signed 32-bit offsets. */
const MOST_TRAINER_BYTES = 2 ** 31;

export function addCompare(program: Command): void {
  program
    .command('compare')
    .summary("repeat Shazeer's comparison of feed-forward blocks on a text")
    .description(
      'Train one small byte-level decoder with each of eight blocks, and score each on the end of the text. ' +
        'Give the same command again to go on after an interruption.',
    )
    .argument('<text>', 'a text file', filePath)
    .option('-o, --output <folder>', 'where the results and the report go', filePath, 'swiglu-compare')
    .option('--seeds <count>', 'runs of each block', multiple(1, MOST_SEEDS), 3)
    .option('--steps <count>', 'steps of each run', positiveInteger, 1600)
    .option('--batch <sequences>', `a multiple of ${SHARDS}`, multiple(SHARDS, 512), 32)
    .option(
      '--context <bytes>',
      `the length of a sequence, a multiple of ${QUERY_BLOCK}`,
      multiple(QUERY_BLOCK, 512),
      64,
    )
    .option('--width <dModel>', `the model width, a multiple of ${HEAD_SIZE}`, multiple(HEAD_SIZE, 1024), 96)
    .option('--layers <count>', 'layers of the decoder', multiple(1, 24), 3)
    .option('--learning-rate <peak>', "Adam's highest rate", between(0, 1), 0.004)
    .option('--save-every <seconds>', 'how often a run in progress is saved', between(0, 86400), 10)
    .addOption(backendOption())
    .addOption(threadsOption(`one for each core, up to ${SHARDS}`))
    .action(compare);
}

function checkMemory(settings: Recipe): void {
  const needed = trainerBytes(layoutOf({ ...settings, variant: 'swiglu' }), settings.batch);
  const most = Math.min(MOST_TRAINER_BYTES, totalmem());
  if (needed < most) return;
  throw new RangeError(
    `this model needs ${formatBytes(needed)} to train, and the limit is ${formatBytes(most)}. ` +
      'Lower --width, --layers or --context.',
  );
}

function checkLength(path: string, length: number, { steps, batch, context }: Recipe): void {
  const possible = Math.floor(sequencesIn(length, context) / batch);
  if (steps <= possible) return;
  throw new RangeError(
    `${path} is too short: ${countOf(steps, 'step')} of ${batch} × ${context} bytes, reading it at most ` +
      `${MOST_PASSES} times, need ${formatCount(bytesNeeded(steps * batch, context))} bytes of text, and it has ` +
      `${formatCount(length)}. Use a longer text${possible > 0 ? `, or --steps ${possible}` : ''}.`,
  );
}

async function compare(path: string, flags: CompareFlags, command: Command): Promise<void> {
  const { output, seeds, width, layers, context, batch, steps, learningRate, saveEvery, backend, threads } = flags;
  const settings = { width, layers, context, batch, steps, learningRate };
  checkRunOptions({ backend, threads });
  checkMemory(settings);
  const text = Buffer.from(await readText(path));
  checkLength(path, text.length, settings);

  const sha256 = createHash('sha256').update(text).digest('hex');
  const plan = { text: { name: basename(path), bytes: text.length, sha256 }, settings, seeds };
  const folder = new Folder(output, plan);
  const begun = { ...plan, runs: await folder.open() };
  const resuming = begun.runs.length > 0 ? [`${output} holds ${countOf(begun.runs.length, 'finished run')}.`] : [];
  console.error([...describeSetting(begun), ...resuming, ''].map(printable).join('\n'));

  const experiment = await finishExperiment(text, begun, folder, { saveEvery, backend, threads });
  const findings = findingsOf(experiment);
  printResult(command, recordOf(experiment), [
    '',
    ...table([HEADINGS, ...findings.map(cellsOf)]),
    '',
    ...verdictsOf(findings),
    '',
    ...NOTES,
    `Wrote ${folder.results} and ${folder.report}`,
  ]);
}
