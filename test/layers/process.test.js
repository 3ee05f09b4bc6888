// What the package does to the process that it runs in. Each case has a process of its own.

import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { expect, onTestFinished, test, vi } from 'vitest';
import { cpuQuota } from '../../dist/cpu/limits.js';
import { createLatch, whileOpen } from '../../dist/cpu/machines/latch.js';
import { createFFN } from '../../dist/index.js';
import { forwardCheck } from '../support/compare.js';
import { fromRoot, outputOf, runProgram, spawn, temporaryFolder } from '../support/process.js';
import { instructionSets, onEachBackend } from '../support/targets.js';

const onLinux = test.runIf(process.platform === 'linux');

const nativeRuns = instructionSets[0].backend === 'native';

// Other tests run on whichever targets work, so they would all pass on WebAssembly alone.
test('the native back end runs on arm64, and on x64 unless the processor lacks AVX2', async () => {
  const { fallbackReason } = (await createFFN({ dModel: 8 })).info;
  const mayLack = process.platform !== 'linux' || !/\bavx2\b/.test(readFileSync('/proc/cpuinfo', 'utf8'));
  const allowed = process.arch === 'x64' && mayLack ? [undefined, 'the processor lacks AVX2'] : [undefined];
  expect(allowed).toContain(fallbackReason);
});

test.each([
  ['koffi', /^native code cannot run: .*koffi.*$/],
  ['executable pages', /refuses executable pages/],
  ['a known system', /no native target for aix/],
  ['a known processor', /no native target for \w+ on riscv64/],
])('without %s, WebAssembly serves and says why', async (lack, reason) => {
  const seen = runProgram('no-native', {}, { lack, folder: temporaryFolder() });
  expect(seen).toMatchObject({ backend: 'wasm', threads: 2, fallbackReason: expect.stringMatching(reason) });
  expect(seen.nativeError).toBe(`RangeError: backend 'native' is not available: ${seen.fallbackReason}`);
  const weights = await (await createFFN({ dModel: 256 })).weights();
  forwardCheck(weights, new Float32Array(256).fill(1))(Float32Array.from(seen.last));
});

test('process.exit while workers start exits cleanly', () => {
  for (let afterMs = 20; afterMs < 200; afterMs += 20) {
    expect(runProgram('exit-during-start', { threads: 8 }, { afterMs })).toEqual({ exiting: true });
  }
});

test('once the process is ending, no worker begins to load, and one that failed to is not waited for', () => {
  const latch = createLatch({ semaphore: () => ({}) });
  const load = vi.fn(() => {
    throw new Error('no koffi');
  });
  expect(() => whileOpen(latch.memory, load)).toThrow('no koffi');
  const wait = vi.spyOn(Atomics, 'wait');
  onTestFinished(() => wait.mockRestore());
  latch.close();
  expect(wait).not.toHaveBeenCalled();
  expect(() => whileOpen(latch.memory, load)).toThrow('the process is ending');
  expect(load).toHaveBeenCalledOnce();
});

onEachBackend(
  'idle threads sleep, and the process exits by itself once its calls are done',
  (target) => {
    const { idle, same, threads, fallbackReason } = runProgram('guest', target);
    expect({ idle, same, threads, fallbackReason }).toEqual({ idle: true, same: true, threads: 16 });
  },
  [16],
);

onEachBackend(
  'process.exit during a call exits cleanly',
  (target) => {
    expect(runProgram('exit-during-call', target)).toEqual({ exiting: true });
  },
  [3],
);

onEachBackend(
  'several workers can run layers on one shared input, and be stopped at any point',
  (target) => {
    expect(runProgram('in-worker', target)).toEqual({ same: [true, true, true] });
  },
  [2],
);

test('the process outlives a call during which a model waits for the same workers', () => {
  expect(runProgram('outliving', { threads: 2 })).toEqual({ ended: true });
});

test("a bundle that lacks the worker's file runs on one thread, and says what to do", () => {
  const seen = runProgram('no-native', {}, { lack: 'the worker', folder: temporaryFolder() });
  expect(seen).toMatchObject({ threads: 1, fallbackReason: expect.stringContaining('keep swiglu out of your bundle') });
});

for (const failure of ['refused', 'dies']) {
  onEachBackend(
    `when a worker ${failure === 'dies' ? 'dies at its start' : 'is refused'}, one thread serves`,
    (target) => {
      expect(runProgram('no-workers', target, { failure })).toMatchObject({
        same: true,
        attemptsWithOneThread: 0,
        threads: 1,
        fallbackReason: expect.stringContaining('no threads here'),
      });
    },
    [3],
  );
}

test.skipIf('Deno' in globalThis)('workers start under `node --input-type=module --eval`', () => {
  const script = `
    import { createFFN } from 'swiglu';
    const layer = await createFFN({ dModel: 256, threads: 2 });
    await layer.forward(new Float32Array(600 * 256));
    process.once('beforeExit', () => console.log(layer.info.threads));`;
  expect(outputOf(spawn(process.execPath, ['--input-type=module', '--eval', script], { cwd: fromRoot('') }))).toBe(
    '2\n',
  );
});

onLinux('by default, no more threads are used than the process has cores', () => {
  expect(runProgram('guest', {}).threads).toBeLessThanOrEqual(availableParallelism());
  const core = /list: (\d+)/.exec(outputOf(spawn('taskset', ['-cp', `${process.pid}`])))[1];
  expect(runProgram('guest', {}, {}, ['taskset', '-c', core]).threads).toBe(1);
});

test.each([
  ['version 2', '0::/', { 'cpu.max': '400000 100000' }, 4],
  ['version 2, unlimited', '0::/', { 'cpu.max': 'max 100000' }, Infinity],
  ["a parent's tighter limit", '0::/a/b', { 'a/b/cpu.max': '800000 100000', 'a/cpu.max': '150000 100000' }, 1.5],
  [
    'version 1',
    '4:cpu,cpuacct:/docker/1',
    { 'cpu,cpuacct/cpu.cfs_quota_us': '200000', 'cpu,cpuacct/cpu.cfs_period_us': '100000' },
    2,
  ],
  [
    'version 1, listed in another order',
    '4:cpuacct,cpu:/',
    { 'cpu/cpu.cfs_quota_us': '300000', 'cpu/cpu.cfs_period_us': '100000' },
    3,
  ],
  ['version 1, unlimited', '4:cpu:/', { 'cpu/cpu.cfs_quota_us': '-1', 'cpu/cpu.cfs_period_us': '100000' }, Infinity],
  ['no control groups', '', {}, Infinity],
])("a container's CPU quota is found: %s", (_, membership, files, cores) => {
  const read = (path) =>
    `${path === '/proc/self/cgroup' ? membership : (files[path.replace('/sys/fs/cgroup/', '')] ?? '')}\n`;
  expect(cpuQuota(read)).toBe(cores);
});

test.runIf(nativeRuns)('no page is writable and executable at once, and importing makes none', () => {
  const { onImport, protections } = runProgram('page-protections', { backend: 'native', threads: 1 });
  expect(onImport).toBe(0);
  expect(protections).toContainEqual({ writable: false, executable: true });
  expect(protections).not.toContainEqual({ writable: true, executable: true });
});
