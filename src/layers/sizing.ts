import { MAX_WIDTH } from '../formats/limits.js';
import { checkInteger, checkKeys, checkNumber, required } from './check.js';

/** A plain block's hidden width, over dModel. */
export const PLAIN_EXPANSION = 4;
/** Published ones are under 2. This keeps every count of bytes an exact integer. */
const MAX_MULTIPLIER = 100;

export interface HiddenWidthOptions {
  multipleOf?: number;
  /** Llama's `ffn_dim_multiplier`. */
  multiplier?: number;
}

/** The two-thirds rule, which gives a gated block the parameters of a plain one of width 4·dModel. */
export function hiddenWidth(dModel: number, options: HiddenWidthOptions = {}): number {
  checkKeys('options', options, ['multipleOf', 'multiplier']);
  const { multipleOf = 1, multiplier = 1 } = options;
  checkInteger('dModel', required(dModel), 1, MAX_WIDTH);
  checkInteger('multipleOf', multipleOf, 1, MAX_WIDTH);
  checkNumber('multiplier', multiplier, `above 0 and at most ${MAX_MULTIPLIER}`, (n) => n > 0 && n <= MAX_MULTIPLIER);
  const width = Math.floor(multiplier * Math.floor((8 * dModel) / 3));
  return multipleOf * Math.max(1, Math.ceil(width / multipleOf));
}
