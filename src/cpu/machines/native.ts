/** Machine code in this process, called through koffi. */

import { createRequire } from 'node:module';
import type Koffi from 'koffi';
import { untouchedBuffer } from '../host.js';
import { linuxCores } from './cores.js';
import { linuxLatch } from './latch.js';
import { ALIGNMENT, type Block, type KernelFunction, type Machine, roundUp } from './machine.js';

// Linux's values.
const PROT_READ_WRITE = 3;
const PROT_READ_EXECUTE = 5;
const MAP_PRIVATE_ANONYMOUS = 0x22;
const MADV_DONTNEED = 4;
const MADV_HUGEPAGE = 14;
const PAGE_BYTES = 4096;
const HUGE_PAGE_BYTES = 2 << 20;

/** Throws where koffi has no binary for the platform. A worker passes the latch of its starter's machine. */
export function createNativeMachine(starterLatch?: SharedArrayBuffer): Machine {
  const koffi: typeof Koffi = createRequire(import.meta.url)('koffi');
  const libc = koffi.load(null);
  const mmap = libc.func('intptr_t mmap(void *, size_t, int, int, int, int64_t)');
  const mprotect = libc.func('int mprotect(intptr_t, size_t, int)');
  const madvise = libc.func('int madvise(intptr_t, size_t, int)');
  const memcpy = libc.func('intptr_t memcpy(intptr_t, const void *, size_t)');
  const kernelType = koffi.proto('void', ['intptr_t', 'intptr_t', 'intptr_t', 'intptr_t']);

  const addressOf = (array: ArrayBufferView): number => Number(koffi.address(array));

  /** Weights are ordinary array buffers, so that the garbage collector knows their size. */
  function allocate(size: number): Block {
    // Huge pages are quicker to fill. Slack that is never touched takes no memory.
    const alignment = size >= 4 * HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : ALIGNMENT;
    const whole = new Uint8Array(untouchedBuffer(size + alignment));
    const start = addressOf(whole);
    const address = roundUp(start, alignment);
    const firstPage = roundUp(address, PAGE_BYTES);
    const wholePages = PAGE_BYTES * Math.floor((address + size - firstPage) / PAGE_BYTES);
    if (alignment === HUGE_PAGE_BYTES) madvise(firstPage, wholePages, MADV_HUGEPAGE);
    return {
      address,
      bytes: whole.subarray(address - start, address - start + size),
      // An array buffer cannot be freed on demand, but its pages can. The block still holds it, so they are ours.
      free() {
        if (wholePages > 0) madvise(firstPage, wholePages, MADV_DONTNEED);
      },
    };
  }

  const cores = linuxCores(libc);
  const latch = linuxLatch(libc, starterLatch);
  if (starterLatch) latch.arrive();

  return {
    linkage: { backend: 'native', latch: latch.memory },
    awaitWorkers: latch.waitFor,
    allocate,
    addressOf,
    cores,

    install({ bytes, entry }) {
      const address = Number(mmap(null, bytes.length, PROT_READ_WRITE, MAP_PRIVATE_ANONYMOUS, -1, 0));
      if (address === -1) throw new Error(`no memory for generated code (errno ${koffi.errno()})`);
      memcpy(address, bytes, bytes.length);
      if (mprotect(address, bytes.length, PROT_READ_EXECUTE) !== 0) {
        throw new Error(`the system refuses executable pages (errno ${koffi.errno()})`);
      }
      return address + entry;
    },

    link: (address) => koffi.decode(BigInt(address), kernelType) as KernelFunction,
  };
}
