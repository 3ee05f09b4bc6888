import type { ArmFeature } from '../../../compiler/targets/arm64/index.js';
import { linuxCores } from '../cores.js';
import { posixPages } from './posix.js';
import type { Foreign, System } from './system.js';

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
    cores: linuxCores(libc),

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
