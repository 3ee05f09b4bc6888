// Runs layers in several worker threads at once, on one shared input, and stops each in the middle of other work.

import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads';
import { selectEngine } from '../../../dist/cpu/select.js';
import { createFFN } from '../../../dist/index.js';
import { randomValues } from '../random.js';
import { options, report } from './options.js';

const layer = await createFFN({ dModel: 256, ...options });

const endless = {
  async calls(x) {
    for (;;) await layer.forward(x);
  },
  syncCalls(x) {
    for (;;) layer.forwardSync(x);
  },
  /** What a thread does on first meeting a kernel. */
  linking() {
    const { machine, addresses } = selectEngine(options.backend).engine;
    const [address] = addresses.values();
    for (;;) machine.link(address);
  },
};

if (isMainThread) {
  const x = new Float32Array(new SharedArrayBuffer(4 * 600 * 256));
  x.set(randomValues(x.length, 1));
  const same = Object.keys(endless).map(async (work) => {
    const worker = new Worker(new URL(import.meta.url), { argv: process.argv.slice(2), workerData: { x, work } });
    const [theirs] = await once(worker, 'message');
    await sleep(10);
    await worker.terminate();
    return layer.forwardSync(x).every((value, i) => value === theirs[i]);
  });
  report({ same: await Promise.all(same) });
} else {
  parentPort.postMessage(await layer.forward(workerData.x));
  await endless[workerData.work](workerData.x);
}
