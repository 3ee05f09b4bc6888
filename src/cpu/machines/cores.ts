import type Koffi from 'koffi';

/** What the running thread can do about the core that it is on. */
export interface Cores {
  current(): number;
  /** Lets another thread have this core, if one is waiting for it. */
  yield(): void;
  /** Moves to a permitted core that is not among these, if there is one. The system may move the thread again. */
  leave(taken: Iterable<number>): void;
}

/** The size of the C library's set of cores. */
const MASK_BYTES = 128;

export function linuxCores(libc: ReturnType<typeof Koffi.load>): Cores {
  const getAffinity = libc.func('int sched_getaffinity(int, size_t, void *)');
  const setAffinity = libc.func('int sched_setaffinity(int, size_t, const void *)');
  return {
    current: libc.func('int sched_getcpu()'),
    yield: libc.func('int sched_yield()'),
    leave(taken) {
      const permitted = new Uint8Array(MASK_BYTES);
      if (getAffinity(0, MASK_BYTES, permitted) !== 0) return;
      const free = permitted.slice();
      for (const core of taken) free[core >> 3] &= ~(1 << (core & 7));
      if (free.some(Boolean) && setAffinity(0, MASK_BYTES, free) === 0) setAffinity(0, MASK_BYTES, permitted);
    },
  };
}
