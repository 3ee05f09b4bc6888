/** Ordinary arrays, and how kernels reach them. */

import { untouchedBuffer } from './host.js';
import { floatsOf, type Machine } from './machines/machine.js';

/** Up to here, clearing an array costs less than asking for one that is not cleared. */
const MOST_CLEARED_FLOATS = 4096;
/** Uncleared memory comes as bytes, and Node 20 has at most 2³² of those in an array. */
const MOST_UNCLEARED_FLOATS = 2 ** 30;

/** Its first contents are unknown. All of it must be written before a caller sees it. */
export function unwrittenFloats(machine: Machine, count: number): Float32Array {
  if (count <= MOST_CLEARED_FLOATS || count > MOST_UNCLEARED_FLOATS) return new Float32Array(count);
  const values = new Float32Array(untouchedBuffer(4 * count));
  machine.willFill?.(values);
  return values;
}

/** An array, or a stand-in for it, at an address that kernels can use until it is released. */
export interface Loan {
  readonly address: number;
  readonly values: Float32Array;
  /** Before kernels read it. */
  copyIn(): void;
  /** After they have written it. */
  copyBack(): void;
  release(): void;
}

/** `staged` asks for a stand-in even where kernels could work on the array itself. */
export function lend(machine: Machine, array: Float32Array, staged = false): Loan {
  if (machine.addressOf && !staged) {
    return { address: machine.addressOf(array), values: array, copyIn() {}, copyBack() {}, release() {} };
  }
  const block = machine.allocate(4 * array.length);
  const values = floatsOf(block, array.length);
  return {
    address: block.address,
    values,
    copyIn: () => values.set(array),
    copyBack: () => array.set(values),
    release: () => block.free(),
  };
}
