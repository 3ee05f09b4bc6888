import { once } from '../once.js';
import type * as Node from './threads.js';

/** swiglu-worker.browser.ts, which the build writes in. A file would need a bundler's help and the page's origin. */
declare const WORKER_SCRIPT: string;

const scriptUrl = once(() => URL.createObjectURL(new Blob([WORKER_SCRIPT], { type: 'text/javascript' })));

export const threadsRefused: typeof Node.threadsRefused = () => {
  if (!globalThis.crossOriginIsolated) return 'threads need a cross-origin isolated page';
  return 'waitAsync' in Atomics ? undefined : 'threads need Atomics.waitAsync, which this browser lacks';
};

export const startsOnYield = true;

export const startThread: typeof Node.startThread = (setup, { message, error }) => {
  const worker = new Worker(scriptUrl(), { name: `swiglu ${setup.thread}` });
  worker.onmessage = ({ data }) => message(data);
  worker.onerror = (event) => error(event.message ?? "the page's Content-Security-Policy may lack worker-src blob:");
  worker.postMessage(setup);
  return { keepAlive() {} };
};

export const beforeEnding: typeof Node.beforeEnding = () => {};
