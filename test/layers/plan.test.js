import { expect, test } from 'vitest';
import { createFFN, planFFN } from '../../dist/index.js';

test("planFFN gives Llama 2 7B's published widths", () => {
  expect(planFFN(4096, { multipleOf: 256, dtype: 'f16' })).toEqual({
    dModel: 4096,
    dtype: 'f16',
    gated: { dHidden: 11_008, parameterCount: 135_266_304, operationsPerToken: 270_532_608, bytes: 270_532_608 },
    plain: { dHidden: 16_384, parameterCount: 134_217_728, operationsPerToken: 268_435_456, bytes: 268_435_456 },
    notes: [],
  });
});

test('it counts the parameters that createFFN makes', async () => {
  const { gated, plain } = planFFN(50);
  expect((await createFFN({ dModel: 50 })).parameterCount).toBe(gated.parameterCount);
  expect((await createFFN({ dModel: 50, variant: 'relu' })).parameterCount).toBe(plain.parameterCount);
});

test.each([
  [[], TypeError, /dModel/],
  [[0, { dHidden: 8 }], RangeError, /dModel.*got 0/],
  [[8, { dHidden: 1.5 }], RangeError, /dHidden.*got 1\.5/],
  [[8, { multiplier: 1e30 }], RangeError, /multiplier must be above 0 and at most 100/],
  [[8, { dHidden: 8, multiplier: 2 }], TypeError, /do not apply/],
  [[8, { dtype: 'q4_k' }], TypeError, /dtype.*got "q4_k"/],
  [[8, { hidden: 8 }], TypeError, /unknown key "hidden"/],
])('planFFN refuses %j', (args, kind, message) => {
  expect(() => planFFN(...args)).toThrow(kind);
  expect(() => planFFN(...args)).toThrow(message);
});
