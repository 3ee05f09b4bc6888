/** Machine code in this process, called through koffi. */

import { createRequire } from 'node:module';
import { clearedBuffer, threads, untouchedBuffer } from '../host.js';
import { entranceCode } from './entrance.js';
import { createLatch, whileOpen } from './latch.js';
import { ALIGNMENT, type Block, type Machine, type NativeLinkage, roundUp } from './machine.js';
import { linux } from './systems/linux.js';
import { macos } from './systems/macos.js';
import type { Foreign, System } from './systems/system.js';
import { windows } from './systems/windows.js';

/** By `process.platform`. */
export const systems: Record<string, (koffi: Foreign, isWorker: boolean) => System> = {
  linux,
  darwin: macos,
  win32: windows,
};

const HUGE_PAGE_BYTES = 2 << 20;

export interface NativeMachine extends Machine {
  readonly system: System;
}

/** Throws where koffi cannot be loaded, or pages cannot be executable. A worker passes its starter's linkage. */
export const createNativeMachine = (starter?: NativeLinkage): NativeMachine =>
  starter ? whileOpen(starter.latch, () => loadMachine(starter)) : loadMachine();

function loadMachine(starter?: NativeLinkage): NativeMachine {
  const koffi: Foreign = createRequire(import.meta.url)('koffi');
  const system = systems[process.platform](koffi, starter !== undefined);
  const { pageBytes, preferHugePages } = system;
  const entrance = starter?.entrance ?? system.mapCode(entranceCode());
  const enter = koffi.decode(BigInt(entrance), koffi.proto('void', Array(5).fill('intptr_t')));

  const addressOf = (array: ArrayBufferView): number => Number(koffi.address(array));

  /** Acts on the whole pages of a range, if it has any. */
  function onPages(address: number, size: number, act: System['discard'] | undefined): void {
    const first = roundUp(address, pageBytes);
    const bytes = pageBytes * Math.floor((address + size - first) / pageBytes);
    if (bytes > 0) act?.(first, bytes);
  }

  /** Weights are ordinary array buffers, so that the garbage collector knows their size. */
  function allocate(size: number, cleared = false): Block {
    // Huge pages are quicker to fill. Slack that is never touched takes no memory.
    const huge = preferHugePages && size >= 4 * HUGE_PAGE_BYTES;
    const alignment = huge ? HUGE_PAGE_BYTES : ALIGNMENT;
    const whole = new Uint8Array((cleared ? clearedBuffer : untouchedBuffer)(size + alignment));
    const start = addressOf(whole);
    const address = roundUp(start, alignment);
    if (huge) onPages(address, size, preferHugePages);
    return {
      address,
      bytes: whole.subarray(address - start, address - start + size),
      // An array buffer cannot be freed on demand, but its pages can. The block still holds it, so they are ours.
      free: () => onPages(address, size, system.discard),
    };
  }

  const latch = createLatch(system, starter?.latch);
  if (starter) latch.arrive();

  return {
    system,
    linkage: { backend: 'native', latch: latch.memory, entrance },
    // The main thread asks as it ends, and any other as soon as it has started workers.
    awaitWorkers: (count) => (threads().isMainThread ? latch.close() : latch.waitFor(count)),
    allocate,
    addressOf,
    willFill(array) {
      if (array.byteLength >= HUGE_PAGE_BYTES) onPages(addressOf(array), array.byteLength, preferHugePages);
    },
    cores: system.cores,
    install: ({ bytes, entry }) => system.mapCode(bytes) + entry,
    link: (address) => (args, begin, end, scratch) => enter(args, begin, end, scratch, address),
  };
}
