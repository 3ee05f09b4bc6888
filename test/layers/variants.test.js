// The cases for each variant go by the float64 reference's list, so a gate that it lacks would go untested.

import { expect, test } from 'vitest';
import { variants } from '../../dist/math/gates.js';
import { GATED_VARIANTS, VARIANTS } from '../support/reference.js';

test('every variant has a float64 twin in test/support/reference.js', () => {
  const names = Object.keys(variants);
  expect(VARIANTS.toSorted()).toEqual(names.toSorted());
  expect(GATED_VARIANTS.toSorted()).toEqual(names.filter((name) => variants[name].gated).sort());
});
