/** What the CPU back ends ask of the system around them. */

import { createRequire } from 'node:module';
import { availableParallelism } from 'node:os';
import { setImmediate } from 'node:timers/promises';
import type * as Threads from 'node:worker_threads';
import { cpuQuota } from './limits.js';
import { takingTurns } from './turns.js';

// Importing it would load all of Node's streams, which takes a tenth of the time to a first result.
export const threads = (): typeof Threads => createRequire(import.meta.url)('node:worker_threads');

/** Lets the event loop run, if it has not been let for a while. Long work on the calling thread calls this often. */
export const letEventsRun = takingTurns(setImmediate);

/** The most that a view of bytes holds in Node 20. */
const MOST_BUFFER_BYTES = 2 ** 32;

const explainingFailure =
  (make: (bytes: number) => ArrayBuffer) =>
  (bytes: number): ArrayBuffer => {
    if (bytes > MOST_BUFFER_BYTES) throw new RangeError(`one array holds at most 4 GiB, and this needs ${bytes} bytes`);
    try {
      return make(bytes);
    } catch (cause) {
      throw new RangeError(`the system grants no more memory, and this needs ${bytes} bytes`, { cause });
    }
  };

/** Not cleared, so that its pages take no memory until they are written. */
export const untouchedBuffer = explainingFailure((bytes) => Buffer.allocUnsafeSlow(bytes).buffer as ArrayBuffer);
export const clearedBuffer = explainingFailure((bytes) => new ArrayBuffer(bytes));

let cores: number | undefined;

export function usableCores(): number {
  cores ??= Math.max(1, Math.min(availableParallelism(), Math.floor(cpuQuota())));
  return cores;
}
