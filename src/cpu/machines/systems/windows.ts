import type { ArmFeature } from '../../../compiler/targets/arm64/index.js';
import type { Foreign, System } from './system.js';

const MEM_COMMIT_RESERVE = 0x3000;
const MEM_RESET = 0x80000;
const PAGE_READWRITE = 0x04;
const PAGE_EXECUTE_READ = 0x20;
const CURRENT_PROCESS = -1;

/** The PF_ARM_ numbers. A Windows too old to know one answers no. */
const ARM_FEATURES: Record<ArmFeature, number> = { dotprod: 43, i8mm: 66, bf16: 68 };

export function windows(koffi: Foreign): System {
  const kernel = koffi.load('kernel32.dll');
  const allocate = kernel.func('intptr_t VirtualAlloc(intptr_t, size_t, uint32_t, uint32_t)');
  const protect = kernel.func('int VirtualProtect(intptr_t, size_t, uint32_t, void *)');
  const copy = kernel.func('void RtlMoveMemory(intptr_t, const void *, size_t)');
  const flush = kernel.func('int FlushInstructionCache(intptr_t, intptr_t, size_t)');
  const unlock = kernel.func('int VirtualUnlock(intptr_t, size_t)');
  const lastError = kernel.func('uint32_t GetLastError()');
  const isPresent = kernel.func('int IsProcessorFeaturePresent(uint32_t)');
  const createEvent = kernel.func('uintptr_t CreateEventW(void *, int, int, void *)');
  const post = kernel.func('int SetEvent(uintptr_t)');
  const wait = kernel.func('uint32_t WaitForSingleObject(uintptr_t, uint32_t)');
  return {
    pageBytes: 4096,
    hasArmFeature: (feature) => isPresent(ARM_FEATURES[feature]) !== 0,

    mapCode(code) {
      const address = Number(allocate(0, code.length, MEM_COMMIT_RESERVE, PAGE_READWRITE));
      if (address === 0) throw new Error(`no memory for generated code (error ${lastError()})`);
      copy(address, code, code.length);
      if (protect(address, code.length, PAGE_EXECUTE_READ, new Uint32Array(1)) === 0) {
        throw new Error(`the system refuses executable pages (error ${lastError()})`);
      }
      flush(CURRENT_PROCESS, address, code.length);
      return address;
    },

    discard(address, bytes) {
      allocate(address, bytes, MEM_RESET, PAGE_READWRITE);
      // On pages that are not locked, this takes them out of the working set.
      unlock(address, bytes);
    },

    // An event that resets itself.
    semaphore(words, fresh) {
      if (fresh) words[0] = BigInt(createEvent(null, 0, 0, null));
      return { post: () => post(words[0]), wait: (milliseconds) => wait(words[0], milliseconds) };
    },
  };
}
