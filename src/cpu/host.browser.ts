import type * as Node from './host.js';
import { takingTurns } from './turns.js';

// A timer would be held back by 4 ms, or in a hidden tab by a second.
export const letEventsRun: typeof Node.letEventsRun = takingTurns(
  () =>
    new Promise<void>((resolve) => {
      const { port1, port2 } = new MessageChannel();
      port1.onmessage = () => resolve(port1.close());
      port2.postMessage(0);
    }),
);

export const untouchedBuffer: typeof Node.untouchedBuffer = (bytes) => new ArrayBuffer(bytes);

export const usableCores: typeof Node.usableCores = () =>
  globalThis.crossOriginIsolated ? navigator.hardwareConcurrency : 1;
