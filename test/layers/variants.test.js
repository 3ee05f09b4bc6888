import { expect, test } from 'vitest';
import { createFFN, createMoE, loadFFN, serializeFFN } from '../../dist/index.js';
import { variants } from '../../dist/math/gates.js';
import { randomMatrix, randomWeights } from '../support/random.js';
import { GATED_VARIANTS, VARIANTS } from '../support/reference.js';

// The cases for each variant go by the reference's list, so a gate that it lacks would go untested.
test('every variant has a float64 twin in test/support/reference.js', () => {
  const names = Object.keys(variants);
  expect(VARIANTS.toSorted()).toEqual(names.toSorted());
  expect(GATED_VARIANTS.toSorted()).toEqual(names.filter((name) => variants[name].gated).sort());
});

test('a layer says what function it computes, and so does its saved copy', async () => {
  const settingsOf = ({ variant, beta, limit, residual, normalize }) => ({ variant, beta, limit, residual, normalize });
  for (const [given, defaults] of [
    [{}, { variant: 'swiglu', beta: 1 }],
    [{ variant: 'relu', residual: true }, {}],
    [{ variant: 'swiglu-clamped', limit: 3, normalize: true }, { beta: 1.702 }],
  ]) {
    const layer = await createFFN({ dModel: 4, ...given });
    const expected = { residual: false, normalize: false, ...defaults, ...given };
    expect(settingsOf(layer)).toEqual(expected);
    expect(settingsOf(await loadFFN(await serializeFFN(layer)))).toEqual(expected);
  }
  const mixture = await createMoE({ experts: [randomWeights(4, 4)], router: randomMatrix(1, 4, 1), topK: 1, beta: 2 });
  expect(mixture.beta).toBe(2);
});
