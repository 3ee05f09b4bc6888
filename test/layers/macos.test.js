// What is asked of macOS, against stand-ins for its libraries. This checks our side of each call, and not Apple's.

import { createRequire } from 'node:module';
import { describe, expect, test } from 'vitest';
import { macos } from '../../dist/cpu/machines/systems/macos.js';

const UNSIGNED_MEMORY = 'com.apple.security.cs.allow-unsigned-executable-memory';
const ONLY_JIT = { 'com.apple.security.cs.allow-jit': true };

function standIns({ hardened = false, entitlements = {}, sysctls = {} }) {
  const koffi = createRequire(import.meta.url)('koffi');
  const calls = [];
  const live = new Set();
  const created = (object) => live.add(object) && object;
  const answers = {
    getpagesize: () => 16384,
    mmap: () => 0x40000,
    csops: (_pid, _operation, flags) => flags.set([hardened ? 0x22011311 : 0x22020201]),
    sysctlbyname: (name, value) => (name in sysctls ? (value.set([sysctls[name]]) ?? 0) : -1),
    SecTaskCreateFromSelf: () => created({}),
    CFStringCreateWithCString: (_allocator, text) => created({ text }),
    SecTaskCopyValueForEntitlement: (_task, { text }) =>
      text in entitlements ? created({ value: entitlements[text] }) : null,
    CFBooleanGetValue: ({ value }) => Number(value),
    CFRelease: (object) => expect(live.delete(object)).toBe(true),
    dispatch_semaphore_create: () => 77,
    dispatch_time: (_now, nanoseconds) => 5 + nanoseconds,
  };
  function func(declaration) {
    const [, name] = /(\w+)\(/.exec(declaration);
    // The real koffi reads the declaration, under a name that this system has.
    const { info } = koffi.load(null).func(declaration.replace(`${name}(`, 'getpid('));
    return (...args) => {
      expect(args.length, name).toBe(info.arguments.length);
      calls.push([name, ...args]);
      return name in answers ? answers[name](...args) : 0;
    };
  }
  return { calls, live, start: (isWorker = false) => macos({ load: () => ({ func }) }, isWorker) };
}

describe.skipIf(process.platform === 'win32')('on macOS', () => {
  test('code is written, made executable and flushed, in plain pages', () => {
    const { calls, start } = standIns({});
    const code = new Uint8Array(12);
    expect(start().mapCode(code)).toBe(0x40000);
    expect(calls.slice(-4)).toEqual([
      ['mmap', null, 12, 3, 0x1002, -1, 0],
      ['memcpy', 0x40000, code, 12],
      ['mprotect', 0x40000, 12, 5],
      ['sys_icache_invalidate', 0x40000, 12],
    ]);
  });

  test.each([
    ['no entitlements', {}],
    ['only that for MAP_JIT', ONLY_JIT],
    ['ours set to false', { [UNSIGNED_MEMORY]: false }],
  ])('a hardened program with %s is refused', (_, entitlements) => {
    const { start, live } = standIns({ hardened: true, entitlements });
    expect(() => start()).toThrow(UNSIGNED_MEMORY);
    expect(live.size).toBe(0);
  });

  test("a hardened program with Node's entitlements is not", () => {
    const { start, live } = standIns({ hardened: true, entitlements: { ...ONLY_JIT, [UNSIGNED_MEMORY]: true } });
    expect(start().pageBytes).toBe(16384);
    expect(live.size).toBe(0);
  });

  test('a feature that is 0, or unknown to the system, is absent', () => {
    const sysctls = { 'hw.optional.arm.FEAT_DotProd': 1, 'hw.optional.arm.FEAT_I8MM': 0 };
    expect(['dotprod', 'i8mm', 'bf16'].map(standIns({ sysctls }).start().hasArmFeature)).toEqual([true, false, false]);
  });

  test('BF16, which is slower than float32 there, is left unused', () => {
    const system = standIns({ sysctls: { 'hw.optional.arm.FEAT_BF16': 1 } }).start();
    expect(system.hasArmFeature('bf16')).toBe(false);
  });

  test("a worker posts the semaphore that its starter's words name", () => {
    const { calls, start } = standIns({});
    const words = new BigUint64Array(4);
    const semaphore = start().semaphore(words, true);
    start(true).semaphore(words, false).post();
    semaphore.wait(3);
    expect(calls.filter(([name]) => name.startsWith('dispatch_semaphore'))).toEqual([
      ['dispatch_semaphore_create', 0],
      ['dispatch_semaphore_signal', 77n],
      ['dispatch_semaphore_wait', 77n, 3_000_005],
    ]);
  });
});
