/**
 * Code goes in plain pages, not MAP_JIT ones. Writing to those takes a switch that covers every such page for the
 * thread, the JavaScript engine's included, so the call that threw it would return into code that cannot run.
 */

import { release } from 'node:os';
import type { ArmFeature } from '../../../compiler/targets/arm64/index.js';
import { posixPages } from './posix.js';
import type { Foreign, Library, System } from './system.js';

const MAP_ANON = 0x1000;
const MADV_FREE = 5;
const CS_OPS_STATUS = 0;
const CS_RUNTIME = 0x10000;
const UTF8 = 0x08000100;
const DISPATCH_TIME_NOW = 0;
/** That of macOS 13. Until 12.2, a signal could corrupt AVX-512's mask registers. */
const FIRST_DARWIN_FOR_AVX512 = 22;

/** Either lets a hardened program run plain pages. */
const ENTITLEMENTS = [
  'com.apple.security.cs.allow-unsigned-executable-memory',
  'com.apple.security.cs.disable-executable-page-protection',
];

/** BF16 is never asked for: Apple's cores run its dot product at about half the rate of float32. */
const ARM_FEATURES: Record<Exclude<ArmFeature, 'bf16'>, string> = {
  dotprod: 'hw.optional.arm.FEAT_DotProd',
  i8mm: 'hw.optional.arm.FEAT_I8MM',
};

/** If the flags cannot be read, the program is taken to be hardened. */
function isHardened(libc: Library): boolean {
  const flags = Uint32Array.of(CS_RUNTIME);
  libc.func('int csops(int, uint32_t, void *, size_t)')(process.pid, CS_OPS_STATUS, flags, flags.byteLength);
  return (flags[0] & CS_RUNTIME) !== 0;
}

function isEntitled(koffi: Foreign): boolean {
  const [core, security] = ['CoreFoundation', 'Security'].map((name) =>
    koffi.load(`/System/Library/Frameworks/${name}.framework/${name}`),
  );
  const createString = core.func('void *CFStringCreateWithCString(void *, const char *, uint32_t)');
  const isTrue = core.func('uint8_t CFBooleanGetValue(void *)');
  const releaseObject = core.func('void CFRelease(void *)');
  const copyValue = security.func('void *SecTaskCopyValueForEntitlement(void *, void *, void *)');
  const task = security.func('void *SecTaskCreateFromSelf(void *)')(null);
  if (!task) return false;
  const keys = ENTITLEMENTS.map((name) => createString(null, name, UTF8));
  const values = keys.map((key) => copyValue(task, key, null)).filter(Boolean);
  const entitled = values.some((value) => isTrue(value));
  for (const object of [...values, ...keys, task]) releaseObject(object);
  return entitled;
}

export function macos(koffi: Foreign, isWorker: boolean): System {
  const libc = koffi.load('/usr/lib/libSystem.B.dylib');
  // It cannot be found by trying: mprotect may succeed, and the process is then killed at the first instruction.
  if (!isWorker && isHardened(libc) && !isEntitled(koffi)) {
    throw new Error(`this program is hardened, and lacks the entitlement ${ENTITLEMENTS[0]}`);
  }
  const flush = libc.func('void sys_icache_invalidate(intptr_t, size_t)');
  const sysctl = libc.func('int sysctlbyname(const char *, void *, void *, void *, size_t)');
  const createSemaphore = libc.func('uintptr_t dispatch_semaphore_create(intptr_t)');
  const post = libc.func('intptr_t dispatch_semaphore_signal(uintptr_t)');
  const waitUntil = libc.func('intptr_t dispatch_semaphore_wait(uintptr_t, uint64_t)');
  const timeAfter = libc.func('uint64_t dispatch_time(uint64_t, int64_t)');

  function sysctlFlag(name: string): boolean {
    const [value, size] = [new Int32Array(1), BigUint64Array.of(4n)];
    return sysctl(name, value, size, null, 0) === 0 && value[0] !== 0;
  }

  return {
    ...posixPages(koffi, libc, { mapAnonymous: MAP_ANON, discardAdvice: MADV_FREE, flush }),
    hasArmFeature: (feature) => feature !== 'bf16' && sysctlFlag(ARM_FEATURES[feature]),
    avx512OnDemand: () =>
      Number.parseInt(release(), 10) >= FIRST_DARWIN_FOR_AVX512 && sysctlFlag('hw.optional.avx512f'),

    // macOS has no unnamed POSIX semaphores.
    semaphore(words, fresh) {
      if (fresh) words[0] = BigInt(createSemaphore(0));
      return {
        post: () => post(words[0]),
        wait: (milliseconds) => waitUntil(words[0], timeAfter(DISPATCH_TIME_NOW, 1e6 * milliseconds)),
      };
    },
  };
}
