/** How the system starts the pool's workers. */

import { threads } from '../host.js';
import { addressSpaceLeft } from '../limits.js';
import type { WorkerSetup } from './serve.js';

export interface Thread {
  /** The process waits for it while more callers have said true than false. */
  keepAlive(needed: boolean): void;
}

export interface Listeners {
  message(message: unknown): void;
  error(error: unknown): void;
}

/** V8 aborts the process if a worker cannot set its addresses aside. They are 600 MB, or 130 with a small code range. */
const SMALL_WORKER = { resourceLimits: { codeRangeSizeMb: 32 } };
const SMALL_WORKER_ADDRESS_BYTES = 256 << 20;

/** Why no worker can start, where that is known without trying. */
export const threadsRefused = (): string | undefined => undefined;

/** Whether a worker starts only while its starter's event loop runs. */
export const startsOnYield: boolean = false;

export function startThread(workerData: WorkerSetup, { message, error }: Listeners): Thread {
  // Native kernels would go on using that memory, and crash the process. WebAssembly's lives as long as they do.
  if ('Deno' in globalThis && workerData.linkage.backend === 'native' && !threads().isMainThread) {
    throw new Error("Deno frees a terminated worker's memory before it stops the threads that the worker started");
  }
  const room = addressSpaceLeft();
  // The earlier workers may not have taken theirs yet.
  if (room < workerData.thread * SMALL_WORKER_ADDRESS_BYTES) {
    throw new Error('the limit on address space (ulimit -v) leaves too little for another');
  }
  // A bundle that took in this module may lie beside a worker.js of its own.
  const entry = new URL('./swiglu-worker.js', import.meta.url);
  // The process's own flags, such as --input-type or a preloaded agent, are not for our threads.
  const worker = new (threads().Worker)(entry, { workerData, execArgv: [], ...(room < Infinity && SMALL_WORKER) });
  worker.on('error', (thrown: NodeJS.ErrnoException) => {
    const isMissing = /MODULE_NOT_FOUND/.test(`${thrown.code}`);
    error(isMissing ? `${thrown.message.split('\n')[0]}; keep swiglu out of your bundle` : thrown);
  });
  worker.on('message', message).unref();
  let needs = 0;
  return {
    keepAlive(needed) {
      needs += needed ? 1 : -1;
      if (needs > 0) worker.ref();
      else worker.unref();
    },
  };
}

/** Has `settle` called, at least once, before this thread can end and stop the workers that it has just started. */
export function beforeEnding(settle: () => void): void {
  // The main thread is told before it ends. Any other can be terminated without a word, so it waits now.
  if (threads().isMainThread) process.off('exit', settle).once('exit', settle);
  else settle();
}
