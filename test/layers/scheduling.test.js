import fc from 'fast-check';
import { expect, test } from 'vitest';
import { FIRST_STAGE, TASK_NUMBERS } from '../../dist/cpu/pool/board.js';
import { ProgramWriter } from '../../dist/cpu/pool/program.js';
import { createFFN } from '../../dist/index.js';

test('a stage covers each unit once, and gives no thread an empty share', () => {
  const step = fc.record({
    units: fc.integer({ min: 1, max: 40 }),
    maxUnits: fc.integer({ min: 1, max: 8 }),
    unitNanoseconds: fc.constantFrom(10, 900, 4e4, 3e6),
  });
  const property = (steps, threads) => {
    const writer = new ProgramWriter(threads);
    writer.stage(steps.map((each) => ({ ...each, calls: [], unitSize: 1 })));
    const [seats, ...rest] = writer.finish().schedule.slice(FIRST_STAGE);
    const ends = rest.slice(0, seats);
    expect(seats).toBeLessThanOrEqual(threads);
    expect(ends.every((end, seat) => end > (ends[seat - 1] ?? 0))).toBe(true);

    const covered = new Map();
    for (let task = 0; task < ends.at(-1); task++) {
      const [position, begin, end] = rest.slice(seats + TASK_NUMBERS * task);
      expect(begin).toBe(covered.get(position) ?? 0);
      covered.set(position, end);
    }
    expect([...covered.values()]).toEqual(steps.map(({ units }) => units));
  };
  const steps = fc.array(step, { minLength: 1, maxLength: 9 });
  fc.assert(fc.property(steps, fc.integer({ min: 1, max: 32 }), property), { seed: 1, numRuns: 300 });
});

test('a loop of short async calls lets timers fire', async () => {
  const ffn = await createFFN({ dModel: 8 });
  let fired = false;
  setTimeout(() => {
    fired = true;
  });
  for (let calls = 0; !fired && calls < 1e6; calls++) await ffn.forward(new Float32Array(8));
  expect(fired).toBe(true);
});
