import type { ArmFeature } from '../../../compiler/targets/arm64/index.js';
import type { Cores } from '../cores.js';
import { posixPages } from './posix.js';
import type { Foreign, Library, System } from './system.js';

const MAP_ANONYMOUS = 0x20;
const MADV_DONTNEED = 4;
const MADV_HUGEPAGE = 14;
const [AT_HWCAP, AT_HWCAP2] = [16, 26];

/** The entry of the auxiliary vector, and the bit in it. */
const ARM_FEATURES: Record<ArmFeature, readonly [number, bigint]> = {
  dotprod: [AT_HWCAP, 20n],
  i8mm: [AT_HWCAP2, 13n],
  bf16: [AT_HWCAP2, 14n],
};

function armFlush(koffi: Foreign): (address: number, bytes: number) => void {
  const clear = koffi.load('libgcc_s.so.1').func('void __clear_cache(intptr_t, intptr_t)');
  return (address, bytes) => clear(address, address + bytes);
}

/** The size of the C library's set of cores. */
const MASK_BYTES = 128;

function coresOf(libc: Library): Cores {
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

export function linux(koffi: Foreign): System {
  const libc = koffi.load(null);
  const { advise, ...pages } = posixPages(koffi, libc, {
    mapAnonymous: MAP_ANONYMOUS,
    discardAdvice: MADV_DONTNEED,
    flush: process.arch === 'arm64' ? armFlush(koffi) : undefined,
  });
  const initialize = libc.func('int sem_init(void *, int, uint32_t)');
  const post = libc.func('int sem_post(void *)');
  const waitUntil = libc.func('int sem_timedwait(void *, const void *)');
  const auxiliaryValue = libc.func('uint64_t getauxval(uint64_t)');
  return {
    ...pages,
    preferHugePages: (address, bytes) => advise(address, bytes, MADV_HUGEPAGE),
    cores: coresOf(libc),

    semaphore(words, fresh) {
      if (fresh) initialize(words, 0, 0);
      return {
        post: () => post(words),
        wait(milliseconds) {
          const until = BigInt(Date.now() + milliseconds);
          waitUntil(words, BigInt64Array.of(until / 1000n, (until % 1000n) * 1_000_000n));
        },
      };
    },

    hasArmFeature(feature) {
      const [entry, bit] = ARM_FEATURES[feature];
      return ((BigInt(auxiliaryValue(entry)) >> bit) & 1n) === 1n;
    },
  };
}
