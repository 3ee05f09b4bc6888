/** Memory for what a forward pass keeps until its backward one. */

import { unwrittenFloats } from './arrays.js';
import { type Block, floatsOf, type Machine } from './machines/machine.js';

/** New pages cost about as much as a small layer's backward pass, so some freed memory is kept for the next call. */
const MAX_SPARE_BYTES = 64 << 20;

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
