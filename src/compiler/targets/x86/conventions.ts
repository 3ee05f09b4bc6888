/** What a function may assume of its caller, and must leave as it found it. Registers go by their numbers. */

import { range } from '../../builder.js';

export interface Convention {
  readonly parameters: readonly number[];
  readonly callerSaved: readonly number[];
  readonly calleeSaved: readonly number[];
  /** Only their low 16 bytes are kept. */
  readonly calleeSavedVectors: readonly number[];
}

export const [RAX, RCX, RDX, RBX, RSP] = range(5);
const [RBP, RSI, RDI] = [5, 6, 7];

/** Linux and macOS. */
export const SYSTEM_V: Convention = {
  parameters: [RDI, RSI, RDX, RCX],
  callerSaved: [RAX, RCX, RDX, RSI, RDI, 8, 9, 10, 11],
  calleeSaved: [RBX, RBP, 12, 13, 14, 15],
  calleeSavedVectors: [],
};

export const WINDOWS: Convention = {
  parameters: [RCX, RDX, 8, 9],
  callerSaved: [RAX, RCX, RDX, 8, 9, 10, 11],
  calleeSaved: [RSI, RDI, RBX, RBP, 12, 13, 14, 15],
  calleeSavedVectors: range(16).slice(6),
};
