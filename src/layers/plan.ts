/** What a block without biases costs, from its widths alone. */

import { MAX_WIDTH } from '../formats/limits.js';
import { rowBytes, type TypeName } from '../formats/types.js';
import { checkChoice, checkInteger, checkKeys } from './check.js';
import { DTYPES, type RunOptions } from './options.js';
import { type HiddenWidthOptions, hiddenWidth, PLAIN_EXPANSION } from './sizing.js';

export interface PlanOptions extends HiddenWidthOptions, Pick<RunOptions, 'dtype'> {
  /** Default: `hiddenWidth(dModel, { multipleOf, multiplier })`. */
  dHidden?: number;
}

export interface BlockSize {
  readonly dHidden: number;
  readonly parameterCount: number;
  /** A multiplication and an addition for each weight. */
  readonly operationsPerToken: number;
  readonly bytes: number;
}

export interface PlanNote {
  readonly kind: 'no-two-thirds-cut' | 'unaligned';
  readonly message: string;
  readonly suggestedHidden: number;
}

export interface Plan {
  readonly dModel: number;
  readonly dtype: NonNullable<RunOptions['dtype']>;
  readonly gated: BlockSize;
  /** The block of width 4·dModel that the gated one replaces. */
  readonly plain: BlockSize;
  readonly notes: readonly PlanNote[];
}

/** Above the 131% of Llama 3 and Mistral, which scale the cut width on purpose. */
const NOTABLE_EXCESS = 4 / 3;
/** 128 bytes of 16-bit values: the alignment at which tensor cores reach their full speed. */
const TENSOR_CORE_MULTIPLE = 64;

export function blockSize(dModel: number, dHidden: number, gated: boolean, dtype: TypeName): BlockSize {
  const inputMatrices = gated ? 2 : 1;
  const parameterCount = (inputMatrices + 1) * dModel * dHidden;
  const bytes = inputMatrices * dHidden * rowBytes(dtype, dModel) + dModel * rowBytes(dtype, dHidden);
  return { dHidden, parameterCount, operationsPerToken: 2 * parameterCount, bytes };
}

const nearestAligned = (width: number): number =>
  TENSOR_CORE_MULTIPLE * Math.max(1, Math.round(width / TENSOR_CORE_MULTIPLE));

function notesOn(dModel: number, gated: BlockSize, plain: BlockSize): PlanNote[] {
  const notes: PlanNote[] = [];
  const cut = hiddenWidth(dModel);
  if (gated.parameterCount > NOTABLE_EXCESS * plain.parameterCount) {
    const excess = Math.round(100 * (gated.parameterCount / plain.parameterCount - 1));
    const suggestedHidden = nearestAligned(cut);
    const message =
      `A hidden width of ${gated.dHidden} skips the two-thirds cut: it has ${excess}% more parameters than the ` +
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

/** The size of a gated block beside a plain one, with notes on a hidden width that is likely to be a mistake. */
export function planFFN(dModel: number, options: PlanOptions = {}): Plan {
  checkKeys('options', options, ['dHidden', 'multipleOf', 'multiplier', 'dtype']);
  const { dHidden, dtype = 'f32', multipleOf, multiplier } = options;
  checkInteger('dHidden', dHidden, 1, MAX_WIDTH);
  checkChoice('dtype', dtype, DTYPES);
  if (dHidden !== undefined && (multipleOf ?? multiplier) !== undefined) {
    throw new TypeError(`multipleOf and multiplier do not apply when dHidden is given, got dHidden ${dHidden}`);
  }
  const byRule = hiddenWidth(dModel, { multipleOf, multiplier });
  const gated = blockSize(dModel, dHidden ?? byRule, true, dtype);
  const plain = blockSize(dModel, PLAIN_EXPANSION * dModel, false, dtype);
  return { dModel, dtype, gated, plain, notes: notesOn(dModel, gated, plain) };
}
