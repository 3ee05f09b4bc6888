// A process that is short of cores or memory, or that makes layers without end.

import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { runProgram, temporaryFolder } from '../support/process.js';
import { instructionSets, onEachBackend } from '../support/targets.js';

const onLinux = test.runIf(process.platform === 'linux' && instructionSets[0].backend === 'native');

onLinux.each([
  ['version 2', '0::/pod/box', { 'pod/cpu.max': '350000 100000', 'pod/box/cpu.max': 'max 100000' }, 3],
  [
    'version 1, under one core',
    '5:memory:/box\n4:cpu,cpuacct:/box\n0::/',
    { 'cpu,cpuacct/cpu.cfs_quota_us': '50000', 'cpu,cpuacct/cpu.cfs_period_us': '100000' },
    1,
  ],
])("a layer's threads keep within a container's quota: %s", (_, membership, files, threads) => {
  const root = temporaryFolder();
  const limits = Object.entries(files).map(([name, text]) => [`sys/fs/cgroup/${name}`, text]);
  for (const [name, text] of [['proc/self/cgroup', membership], ...limits]) {
    mkdirSync(dirname(join(root, name)), { recursive: true });
    writeFileSync(join(root, name), `${text}\n`);
  }
  expect(runProgram('quota', {}, { root }).threads).toBe(threads);
});

onLinux.each([100, 1000])('with %i MiB of addresses to spare, what fits runs and the rest is refused', (spareMiB) => {
  const noMemory = expect.stringMatching(/^RangeError: the system grants no more memory, and this needs \d+ bytes/);
  expect(runProgram('short-of-memory', { threads: 16 }, { spareMiB })).toMatchObject({
    refusals: { layer: noMemory, result: noMemory },
    same: true,
    fallbackReason: expect.stringContaining('ulimit -v'),
  });
});

for (const dispose of [true, false]) {
  onEachBackend(
    `memory and code level off as layers are ${dispose ? 'disposed' : 'dropped'}`,
    (target) => {
      const [, early, , late] = runProgram('churn', target, { count: 3000, kinds: 16, samples: 4, dispose });
      expect(late.kernels).toBe(early.kernels);
      // The 1500 layers between them have about 40 MB of weights.
      expect(late.resident - early.resident).toBeLessThan(25e6);
      expect(late.heapUsed - early.heapUsed).toBeLessThan(1.5e6);
    },
    [1],
  );
}
