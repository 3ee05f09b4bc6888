/** Arrays of our own that outlive a call, and how kernels reach them. */

import { untouchedBuffer } from './host.js';
import { type Block, floatsOf, type Machine } from './machines/machine.js';

/** New pages cost about as much as a small layer's backward pass, so some freed memory is kept for the next call. */
const MAX_SPARE_BYTES = 64 << 20;

/** Up to here, clearing an array costs less than asking for one that is not cleared. */
const MOST_CLEARED_FLOATS = 4096;

const spares: Block[] = [];

export interface Stash {
  readonly values: Float32Array;
  free(): void;
}

/**
 * WebAssembly's heap hears of dropped blocks only between turns of the event loop, and a training loop may take none.
 * So there, values wait in an ordinary array.
 */
export function createStash(machine: Machine, count: number): Stash {
  if (!machine.addressOf) return { values: unwrittenFloats(machine, count), free() {} };
  const index = spares.findIndex(({ bytes }) => bytes.length === 4 * count);
  const block = index < 0 ? machine.allocate(4 * count) : spares.splice(index, 1)[0];
  const values = floatsOf(block, count);
  if (index < 0) machine.willFill?.(values);
  return {
    values,
    free() {
      spares.push(block);
      while (spares.length > 64 || spares.reduce((sum, { bytes }) => sum + bytes.length, 0) > MAX_SPARE_BYTES)
        spares.shift()?.free();
    },
  };
}

/** Its first contents are unknown. All of it must be written before a caller sees it. */
export function unwrittenFloats(machine: Machine, count: number): Float32Array {
  if (count <= MOST_CLEARED_FLOATS) return new Float32Array(count);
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
