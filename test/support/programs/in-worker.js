// Runs a layer in a worker thread, and stops that worker in the middle of its next call.

import { once } from 'node:events';
import { isMainThread, parentPort, Worker } from 'node:worker_threads';
import { createFFN } from '../../../dist/index.js';
import { options, report } from './options.js';

const layer = await createFFN({ dModel: 256, ...options });
const x = new Float32Array(600 * 256).fill(1);

if (isMainThread) {
  const worker = new Worker(new URL(import.meta.url), { argv: process.argv.slice(2) });
  const [theirs] = await once(worker, 'message');
  await worker.terminate();
  report({ same: layer.forwardSync(x).every((value, i) => value === theirs[i]) });
} else {
  parentPort.postMessage(await layer.forward(x));
  for (;;) await layer.forward(x);
}
