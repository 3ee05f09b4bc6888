/**
 * koffi aborts the process if a thread is stopped while it loads, and workers are stopped when their starter ends.
 * This lets the starter wait for those loads in one system call, which not even its own termination interrupts.
 */

import type Koffi from 'koffi';

export interface Latch {
  readonly memory: SharedArrayBuffer;
  arrive(): void;
  /** Returns when this many have arrived, or after a while in case one never does. */
  waitFor(count: number): void;
}

const [ARRIVED, EXPECTED] = [0, 1];
const SEMAPHORE_OFFSET = 32;
const PATIENCE_MS = 1000;

/** Without `existing`, makes a new latch. */
export function linuxLatch(libc: ReturnType<typeof Koffi.load>, existing?: SharedArrayBuffer): Latch {
  const memory = existing ?? new SharedArrayBuffer(2 * SEMAPHORE_OFFSET);
  const [counts, semaphore] = [new Int32Array(memory), new Uint8Array(memory, SEMAPHORE_OFFSET)];
  if (!existing) libc.func('int sem_init(void *, int, uint32_t)')(semaphore, 0, 0);
  return {
    memory,
    arrive() {
      const arrived = Atomics.add(counts, ARRIVED, 1) + 1;
      if (arrived === Atomics.load(counts, EXPECTED)) libc.func('int sem_post(void *)')(semaphore);
    },
    waitFor(count) {
      const wait = libc.func('int sem_timedwait(void *, const void *)');
      const until = Date.now() + PATIENCE_MS;
      const deadline = BigInt64Array.of(BigInt(Math.floor(until / 1000)), BigInt(until % 1000) * 1_000_000n);
      Atomics.store(counts, EXPECTED, count);
      while (Atomics.load(counts, ARRIVED) < count && Date.now() < until) wait(semaphore, deadline);
    },
  };
}
