// Comparisons of results, as the accuracy promises define them.

import { expect } from 'vitest';
import { norm, referenceForward, rowsOf, sizeOfTerms } from './reference.js';

const F32_TOLERANCE = 1e-5;
const NARROWEST_WITHOUT_CANCELLING = 32;

export const relativeError = (actual, expected, scale = expected) =>
  norm(Float64Array.from(expected, (value, i) => actual[i] - value)) / Math.max(norm(scale), Number.MIN_VALUE);

/** Every token is within the float32 tolerance. A NaN fails. */
export function expectAccurate(actual, expected, width, { scale = expected, label = 'the worst token' } = {}) {
  expect(actual).toBeInstanceOf(Float32Array);
  expect(actual.length).toBe(expected.length);
  const [actuals, expecteds, scales] = [actual, expected, scale].map((values) => rowsOf(values, width));
  const worst = actuals.reduce((most, row, t) => Math.max(most, relativeError(row, expecteds[t], scales[t])), 0);
  expect(worst, label).toBeLessThanOrEqual(F32_TOLERANCE);
}

/** Works out the reference once, and returns a check of results for `x`, or for its first `tokens`. */
export function forwardCheck(weights, x, options = {}) {
  const [dModel, dHidden] = weights.down.dims;
  const expected = referenceForward(weights, x, options);
  const scale = Math.min(dModel, dHidden) < NARROWEST_WITHOUT_CANCELLING ? sizeOfTerms(weights, x) : expected;
  return (y, tokens = x.length / dModel) =>
    expectAccurate(y, expected.subarray(0, tokens * dModel), dModel, {
      scale,
      label: `${tokens} tokens of ${dModel} × ${dHidden}`,
    });
}

function expectSame(actual, expected, same, label) {
  expect(actual.length, label).toBe(expected.length);
  const index = actual.findIndex((value, i) => !same(value, expected[i]));
  expect(index < 0 ? 'same' : `${actual[index]} for ${expected[index]} at ${index}`, label).toBe('same');
}

export const expectSameBits = (actual, expected, label) => expectSame(actual, expected, Object.is, label);

/** As `expectSameBits`, but −0 is 0. */
export const expectSameValues = (actual, expected, label) => expectSame(actual, expected, (a, b) => a === b, label);
