import { expect } from 'vitest';
import { expectSameBits, expectSameValues } from '../support/compare.js';
import { onCpu } from '../support/gpu.js';
import { randomValues } from '../support/random.js';
import { GATED_VARIANTS, referenceGate } from '../support/reference.js';
import { spacing } from '../support/rounding.js';
import { once, onEveryIsa } from '../support/targets.js';

const SMALLEST_PROMISED = 1e-30;

/** An even grid over the range where gates bend, then floats of every exponent and both signs. */
const sweep = Float32Array.from([
  ...Array.from({ length: 60_001 }, (_, i) => (i - 30_000) / 333.3),
  ...new Float32Array(Uint32Array.from({ length: 2 ** 15 }, (_, i) => i * 131_071).buffer).filter(Number.isFinite),
]);

/** The activation alone: `up` is what makes the other factor 1. */
function activate(target, g, options) {
  const up = new Float32Array(g.length).fill(options.variant === 'swiglu-clamped' ? 0 : 1);
  return target.gate(Float32Array.from(g), up, options);
}

function worstOver(actual, expected, unitAt) {
  let worst = { error: 0 };
  for (const [i, value] of expected.entries()) {
    const allowed = Math.abs(value) > SMALLEST_PROMISED ? unitAt(value) : Infinity;
    const error = Math.abs(actual[i] - value) / allowed;
    if (Number.isNaN(error)) return { error, at: sweep[i] };
    if (error > worst.error) worst = { error, at: sweep[i] };
  }
  return worst;
}

const sweptGates = [
  ...GATED_VARIANTS.map((variant) => ({ variant })),
  ...[0, 0.5, 1.702, 10, -1].map((beta) => ({ variant: 'swiglu', beta })),
  { variant: 'swiglu-clamped', beta: 1, limit: 4 },
];

for (const options of sweptGates) {
  const up = options.variant === 'swiglu-clamped' ? 0 : 1;
  const expected = once(() => Float64Array.from(sweep, (g) => referenceGate(g, up, options)));
  onEveryIsa(`${JSON.stringify(options)} keeps its tails`, async (target) => {
    const actual = await activate(target, sweep, options);
    const relative = worstOver(actual, expected(), Math.abs);
    expect(relative.error, `relative error at ${relative.at}`).toBeLessThanOrEqual(2e-5);
    const tails = actual.filter((_, i) => Math.abs(expected()[i]) <= SMALLEST_PROMISED);
    expect(tails.every((value) => Math.abs(value) <= 2 * SMALLEST_PROMISED)).toBe(true);
    if (['swiglu', 'glu'].includes(options.variant) && options.beta === undefined) {
      const ulps = worstOver(actual, expected(), (value) => spacing(value, 23, -126));
      expect(ulps.error, `ULPs at ${ulps.at}`).toBeLessThanOrEqual(4);
    }
  });
}

onCpu(onEveryIsa)('gates have their limits at infinity', (target) => {
  const unbounded = [0, 0, 0, 200, Infinity];
  const limits = {
    swiglu: unbounded,
    geglu: unbounded,
    'geglu-tanh': unbounded,
    reglu: unbounded,
    glu: [0, 0, 0.5, 1, 1],
    bilinear: [-Infinity, -200, 0, 200, Infinity],
  };
  for (const [variant, expected] of Object.entries(limits)) {
    expectSameValues(activate(target, limits.bilinear, { variant }), expected, variant);
  }
  const clamped = activate(target, [-Infinity, Infinity, 7], { variant: 'swiglu-clamped' });
  expectSameValues(clamped, [0, clamped[2], clamped[2]]);
  expectSameValues(activate(target, [-Infinity, Infinity], { beta: 0 }), [-Infinity, Infinity]);
});

onCpu(onEveryIsa)('a NaN in either operand comes out', (target) => {
  for (const variant of GATED_VARIANTS) {
    const h = target.gate(Float32Array.of(NaN, 1, -1, 1), Float32Array.of(1, NaN, NaN, 1), { variant });
    expect(Array.from(h, Number.isNaN), variant).toEqual([true, true, true, false]);
  }
});

onEveryIsa('sigmoid stays between 0 and 1', async (target) => {
  expect((await activate(target, sweep, { variant: 'glu' })).every((value) => value >= 0 && value <= 1)).toBe(true);
});

onEveryIsa('values that other implementations got wrong', async (target) => {
  const cases = [
    ['swiglu', 1, 2, 1.4621172],
    ['swiglu', -8, 1, -0.0026828011],
    ['swiglu', 10, 10, 99.99546],
    ['geglu-tanh', -3, 1, -0.0036373921],
    ['geglu-tanh', 20.625, 1, 20.625],
    ['geglu-tanh', 1000, 1, 1000],
    ['geglu', -3, 1, -0.0040496941],
    ['swiglu-clamped', 1, 2, 2.5373873],
    ['swiglu-clamped', 3, 4, 14.909643],
  ];
  for (const [variant, g, u, expected] of cases) {
    const [h] = await target.gate(Float32Array.of(g), Float32Array.of(u), { variant });
    expect(Math.abs(h / expected - 1), `${variant} of ${g}, ${u}`).toBeLessThanOrEqual(2e-5);
  }
  expectSameValues(await activate(target, [-13.24, -1000], { variant: 'geglu-tanh' }), [0, 0]);
  expect(Math.abs((await activate(target, [-100], {}))[0])).toBeLessThan(4e-42);
});

onCpu(onEveryIsa)('the limit clamps the gate from above, and up from both sides', (target) => {
  const clamped = (g, u) =>
    target.gate(Float32Array.from(g), Float32Array.from(u), { variant: 'swiglu-clamped', limit: 4 });
  expectSameBits(clamped([10, 1, 1], [10, -10, Infinity]), clamped([4, 1, 1], [4, -4, 4]));
  expect(clamped([-10], [0])[0] / referenceGate(-10, 1, { beta: 1.702 })).toBeCloseTo(1, 4);
});

onCpu(onEveryIsa)('a value does not depend on the length or alignment of its array', (target) => {
  const [g, u] = [randomValues(70_000, 1, 3), randomValues(70_000, 2)];
  const whole = target.gate(g, u);
  for (const length of [0, 1, 3, 4, 7, 8, 12, 15, 16, 17, 33, 3420, 65_537]) {
    const part = (values) => values.subarray(1, 1 + length);
    expectSameBits(target.gate(part(g), part(u)), part(whole), `length ${length}`);
  }
  expectSameBits(target.gate(g, g), target.gate(g, g.slice()));
  expectSameBits(g, randomValues(70_000, 1, 3));
  expectSameBits(u, randomValues(70_000, 2));
});

onCpu(onEveryIsa)('out may be either operand, and threads change no bit', (target) => {
  const [g, u] = [randomValues(300_001, 1, 3), randomValues(300_001, 2)];
  const expected = target.gate(g, u, { threads: 1 });
  const [ownG, ownU] = [g.slice(), u.slice()];
  expect(target.gate(ownG, u, { out: ownG, threads: 5 })).toBe(ownG);
  expectSameBits(ownG, expected);
  expectSameBits(target.gate(g, ownU, { out: ownU }), expected);
  const [first, second] = [u.subarray(0, 8), u.subarray(4, 12)];
  expect(() => target.gate(g.subarray(0, 8), first, { out: second })).toThrow(/out must be u itself or apart from it/);
  expect(() => target.gate(g, u, { out: first })).toThrow(/out must have 300001 values, got 8/);
});
