// Kernels stay inside their arrays: each runs with pages that cannot be touched on either side of them.

import { describe, expect, test } from 'vitest';
import { fromRoot, runProgram, spawn } from '../support/process.js';
import { instructionSets, onEachBackend, onEveryTarget } from '../support/targets.js';

describe.runIf(process.platform === 'linux' && instructionSets[0].backend === 'native')('between guard pages', () => {
  onEveryTarget(
    'kernels',
    (target) => {
      const seed = instructionSets.findIndex(({ isa }) => isa === target.isa);
      expect(runProgram('guarded', target, { seed })).toMatchObject({ faults: [], isa: target.isa });
    },
    { threads: [2] },
  );

  onEachBackend(
    'calls that are interrupted',
    (target) => {
      expect(runProgram('interrupted', target)).toEqual({ faults: [] });
    },
    [2],
  );

  test.each([
    ['native', 'after', 'SIGSEGV'],
    ['wasm', 'before', 'a kernel failed'],
  ])('a %s kernel that reads %s its block is caught', (backend, overrun, sign) => {
    const script = [fromRoot('test/support/programs/guarded.js'), JSON.stringify({ backend, overrun, rounds: 0 })];
    const { signal, stderr } = spawn('sh', ['-c', 'ulimit -c 0 && exec "$@"', 'sh', process.execPath, ...script]);
    expect(signal ?? stderr).toContain(sign);
  });
});
