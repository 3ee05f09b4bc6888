/** A thread of the pool. It never returns to its event loop, and ends with the process. */

import { parentPort, workerData } from 'node:worker_threads';
import type { Linkage } from '../machines/machine.js';
import { createNativeMachine } from '../machines/native.js';
import { linkModule } from '../machines/wasm.js';
import { ASYNC, Board, SYNC } from './board.js';

export interface WorkerSetup {
  readonly linkage: Linkage;
  readonly memory: SharedArrayBuffer;
  readonly thread: number;
  readonly scratch: number;
}

const { linkage, memory, thread, scratch } = workerData as WorkerSetup;
const link =
  linkage.backend === 'wasm' ? (address: number) => linkModule(linkage.memory, address) : createNativeMachine().link;
const board = new Board(memory, thread, scratch, link, (error) => parentPort?.postMessage(error));

parentPort?.postMessage('ready');
for (;;) {
  const seen = board.signal();
  board.work(SYNC);
  board.work(ASYNC);
  board.idle(seen);
}
