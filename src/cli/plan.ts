/** `swiglu plan`: the size of a gated block beside the plain one that it replaces. */

import { type Command, Option } from 'commander';
import type { TypeName } from '../formats/types.js';
import { hiddenWidth } from '../index.js';
import { dtypeOption, finiteNumber, hiddenOption, modelWidthArgument, positiveInteger } from './options.js';
import { formatBytes, formatCount, formatShare, printResult, table } from './print.js';
import { type BlockSize, blockSize } from './sizes.js';

interface PlanFlags {
  readonly hidden?: number;
  readonly multipleOf?: number;
  readonly multiplier?: number;
  readonly dtype: TypeName;
}

interface Note {
  readonly kind: 'no-two-thirds-cut' | 'unaligned';
  readonly message: string;
  readonly suggestedHidden: number;
}

const PLAIN_EXPANSION = 4;
/** Above the 131% of Llama 3 and Mistral, which scale the cut width on purpose. */
const NOTABLE_EXCESS = 4 / 3;
/** 128 bytes of 16-bit values: the alignment at which tensor cores reach their full speed. */
const TENSOR_CORE_MULTIPLE = 64;

export function addPlan(program: Command): void {
  program
    .command('plan')
    .summary('size a gated block beside a plain one')
    .description('For a model width, give the hidden width, parameters, operations and bytes of one block.')
    .addArgument(modelWidthArgument())
    .addOption(hiddenOption().conflicts(['multipleOf', 'multiplier']))
    .option('--multiple-of <n>', 'round the hidden width up to a multiple of this', positiveInteger)
    .addOption(
      new Option('--multiplier <number>', "scale it first, as Llama's ffn_dim_multiplier").argParser(finiteNumber),
    )
    .addOption(dtypeOption().default('f32'))
    .action(plan);
}

const nearestAligned = (width: number): number =>
  TENSOR_CORE_MULTIPLE * Math.max(1, Math.round(width / TENSOR_CORE_MULTIPLE));

function notesOn(dModel: number, gated: BlockSize, plain: BlockSize): Note[] {
  const notes: Note[] = [];
  const cut = hiddenWidth(dModel);
  if (gated.parameterCount > NOTABLE_EXCESS * plain.parameterCount) {
    const excess = formatShare(gated.parameterCount / plain.parameterCount - 1);
    const suggestedHidden = nearestAligned(cut);
    const message =
      `A hidden width of ${gated.dHidden} skips the two-thirds cut: it has ${excess} more parameters than the ` +
      `plain block. The cut gives ${cut}${suggestedHidden === cut ? '' : `, or ${suggestedHidden} when aligned`}.`;
    notes.push({ kind: 'no-two-thirds-cut', message, suggestedHidden });
  }
  const suggestedHidden = nearestAligned(gated.dHidden);
  if (suggestedHidden !== gated.dHidden) {
    const message =
      `A hidden width of ${gated.dHidden} is not aligned for GPU tensor cores, which are fastest at multiples ` +
      `of ${TENSOR_CORE_MULTIPLE}. The nearest is ${suggestedHidden}.`;
    notes.push({ kind: 'unaligned', message, suggestedHidden });
  }
  return notes;
}

function plan(dModel: number, { hidden, dtype, ...rule }: PlanFlags, command: Command): void {
  const gated = blockSize(dModel, hidden ?? hiddenWidth(dModel, rule), true, dtype);
  const plain = blockSize(dModel, PLAIN_EXPANSION * dModel, false, dtype);
  const notes = notesOn(dModel, gated, plain);
  const row = (heading: string, key: keyof BlockSize, format: (value: number) => string): string[] => [
    heading,
    format(gated[key]),
    format(plain[key]),
    formatShare(gated[key] / plain[key]),
  ];
  printResult(command, { dModel, dtype, gated, plain, notes }, [
    ...table([
      [`model width ${dModel}`, 'gated', 'plain', 'gated ÷ plain'],
      row('hidden width', 'dHidden', String),
      row('parameters', 'parameterCount', formatCount),
      row('operations per token', 'operationsPerToken', formatCount),
      row(`bytes as ${dtype}`, 'bytes', formatBytes),
    ]),
    ...notes.flatMap(({ message }) => ['', message]),
  ]);
}
