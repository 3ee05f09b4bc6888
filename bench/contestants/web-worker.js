/** As much of the browser's `Worker` as jax-js uses, so that it has under Node the threads that it has in a page. */

import { resolveObjectURL } from 'node:buffer';
import { runInThisContext } from 'node:vm';
import { isMainThread, Worker as NodeWorker, parentPort } from 'node:worker_threads';

class WebWorker {
  #started;

  constructor(url) {
    const worker = new NodeWorker(new URL(import.meta.url), { execArgv: [] });
    worker.on('message', (data) => this.onmessage({ data }));
    worker.on('error', (error) => this.onerror(error));
    this.#started = resolveObjectURL(url)
      .text()
      .then((source) => {
        worker.postMessage(source);
        return worker;
      });
  }

  postMessage(message) {
    this.#started.then((worker) => worker.postMessage(message));
  }
}

export function provideWebWorkers(hardwareConcurrency) {
  globalThis.Worker = WebWorker;
  Object.defineProperty(globalThis, 'navigator', { value: { hardwareConcurrency }, configurable: true });
}

if (!isMainThread) {
  parentPort.once('message', (source) => {
    Object.assign(globalThis, { self: globalThis, postMessage: (message) => parentPort.postMessage(message) });
    runInThisContext(source);
    parentPort.on('message', (data) => globalThis.onmessage({ data }));
  });
}
