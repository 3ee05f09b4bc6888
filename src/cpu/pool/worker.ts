/** A thread of the pool. It never returns to its event loop, and ends with the process. */

import { parentPort, workerData } from 'node:worker_threads';
import type { Caller, Linkage } from '../machines/machine.js';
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
const caller: Caller =
  linkage.backend === 'wasm'
    ? { link: (address) => linkModule(linkage.memory, address) }
    : createNativeMachine(linkage.latch);
const board = new Board(memory, thread, scratch, caller, (error) => parentPort?.postMessage(error));

parentPort?.postMessage('ready');
for (;;) {
  const seen = board.presence.signal();
  board.presence.arrive();
  board.work(SYNC);
  board.work(ASYNC);
  board.presence.idle(seen);
}
