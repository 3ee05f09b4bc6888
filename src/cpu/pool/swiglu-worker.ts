/** The entry of a thread of the pool. */

import { parentPort, workerData } from 'node:worker_threads';
import { createNativeMachine } from '../machines/native.js';
import { wasmCaller } from '../machines/wasm.js';
import { serve, type WorkerSetup } from './serve.js';

const { linkage } = workerData as WorkerSetup;
const caller = linkage.backend === 'wasm' ? wasmCaller(linkage.memory) : createNativeMachine(linkage);
serve(workerData, caller, (message) => parentPort?.postMessage(message));
