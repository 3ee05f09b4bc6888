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
export const share = takingTurns(setImmediate);

/** Not cleared, so that its pages take no memory until they are written. */
export const untouchedBuffer = (bytes: number): ArrayBuffer => Buffer.allocUnsafeSlow(bytes).buffer as ArrayBuffer;

let cores: number | undefined;

export function usableCores(): number {
  cores ??= Math.max(1, Math.min(availableParallelism(), Math.floor(cpuQuota())));
  return cores;
}
