import fc from 'fast-check';
import { expect } from 'vitest';
import { expectAccurate, expectSameBits } from '../support/compare.js';
import { randomMatrix, randomValues, randomWeights } from '../support/random.js';
import { referenceMixture, referenceRoutes } from '../support/reference-moe.js';
import { once, onEachBackend, onEveryTarget } from '../support/targets.js';

const D_MODEL = 56;

function mixture(count, topK, { dHidden = 41, bias, gated, ...more } = {}) {
  const experts = Array.from({ length: count }, (_, seed) => randomWeights(D_MODEL, dHidden, { seed, bias, gated }));
  return { experts, router: randomMatrix(count, D_MODEL, 1), topK, ...more };
}

/** As the reference gives them: for each token, in the order of the experts' indices. */
async function routesOf(layer, x) {
  const { experts, weights } = await layer.route(x);
  expect(experts).toBeInstanceOf(Int32Array);
  expect(weights).toBeInstanceOf(Float32Array);
  const tokens = x.length / layer.dModel;
  const topK = experts.length / tokens;
  const choices = Array.from(experts, (expert, i) => ({ expert, weight: weights[i] }));
  return Array.from({ length: tokens }, (_, t) =>
    choices.slice(t * topK, (t + 1) * topK).sort((a, b) => a.expert - b.expert),
  );
}

const closeTo = (routes) =>
  routes.map((route) => route.map(({ expert, weight }) => ({ expert, weight: expect.closeTo(weight, 5) })));

const shared = randomWeights(D_MODEL, 100, { seed: 99 });

const families = {
  Mixtral: mixture(8, 2),
  'Qwen2-MoE': mixture(12, 4, { renormalize: false, shared, sharedGate: randomMatrix(1, D_MODEL, 2) }),
  'Qwen3-MoE': mixture(128, 8, { dHidden: 33 }),
  'DeepSeek-V3': mixture(32, 4, {
    scoring: 'sigmoid',
    scale: 2.5,
    selectionBias: randomValues(32, 3, 0.2),
    groups: { count: 8, keep: 3 },
    shared,
  }),
  'groups whose merits are all negative': mixture(8, 3, {
    scoring: 'sigmoid',
    selectionBias: new Float32Array(8).fill(-2),
    groups: { count: 4, keep: 2 },
  }),
  'gpt-oss': mixture(8, 4, { variant: 'swiglu-clamped', limit: 2, bias: true, routerBias: randomValues(8, 4) }),
  'plain experts': mixture(4, 1, { variant: 'relu', gated: false, renormalize: false }),
  'one expert': mixture(1, 1),
  'every expert chosen': mixture(3, 3),
};

for (const [family, options] of Object.entries(families)) {
  const x = randomValues(37 * D_MODEL, 5);
  const expected = once(() => referenceMixture(options, x));
  onEveryTarget(`${family} matches float64`, async (target) => {
    const layer = await target.createMoE(options);
    expect(await routesOf(layer, x)).toEqual(closeTo(referenceRoutes(options, x)));
    for (const tokens of [0, 1, 37]) {
      const part = (values) => values.subarray(0, tokens * D_MODEL);
      expectAccurate(layer.forwardSync(part(x)), part(expected()), D_MODEL);
    }
  });
}

const manyTokens = randomValues(4100 * D_MODEL, 6);
// The bias sends every token to the last expert, and none to the first.
const lopsided = mixture(4, 2, { routerBias: Float32Array.of(-50, 0, 0, 5), shared });
const lopsidedResult = once(() => referenceMixture(lopsided, manyTokens));

onEveryTarget('thousands of tokens, unevenly routed, in place', async (target) => {
  const layer = await target.createMoE(lopsided);
  const y = await layer.forward(manyTokens);
  expectAccurate(y, lopsidedResult(), D_MODEL);
  const out = manyTokens.slice();
  expectSameBits(layer.forwardSync(out, { out }), y);
});

onEveryTarget('any number of experts, choices and tokens', async (target) => {
  const property = fc.asyncProperty(
    fc.integer({ min: 1, max: 20 }),
    fc.nat(),
    fc.nat(20),
    async (count, pick, tokens) => {
      const options = mixture(count, 1 + (pick % count), { dHidden: 32 });
      const x = randomValues(tokens * D_MODEL, pick);
      expectAccurate((await target.createMoE(options)).forwardSync(x), referenceMixture(options, x), D_MODEL);
    },
  );
  await fc.assert(property, { seed: 2017, numRuns: 5 });
});

for (const run of [{ dtype: 'f16' }, { dtype: 'bf16', compute: 'bf16' }, { dtype: 'q8_0' }, { dtype: 'q4_0' }]) {
  onEveryTarget(`${JSON.stringify(run)}: experts run as they do alone, and routing stays exact`, async (target) => {
    const options = families['Qwen2-MoE'];
    const alone = new Map();
    for (const weights of [...options.experts, shared]) alone.set(weights, await target.createFFN({ weights, ...run }));
    const x = randomValues(13 * D_MODEL, 7);
    const expected = referenceMixture(options, x, (weights, token) => alone.get(weights).forwardSync(token));
    expectAccurate((await target.createMoE({ ...options, ...run })).forwardSync(x), expected, D_MODEL);
  });
}

/** The route of a token whose logits are exactly these. */
async function routeOfLogits(target, logits, options) {
  const routerBias = Float32Array.from(logits);
  const layer = await target.createMoE(mixture(logits.length, 2, { dHidden: 1, routerBias, ...options }));
  return routesOf(layer, new Float32Array(D_MODEL));
}

const route = (weights) => closeTo([Object.entries(weights).map(([expert, weight]) => ({ expert: +expert, weight }))]);

onEachBackend('the chosen weights are renormalised only when asked', async (target) => {
  const logits = [4, 3, 2, 1].map(Math.log);
  expect(await routeOfLogits(target, logits, { renormalize: false })).toEqual(route({ 0: 0.4, 1: 0.3 }));
  expect(await routeOfLogits(target, logits)).toEqual(route({ 0: 4 / 7, 1: 3 / 7 }));
});

onEachBackend('the lower index wins a tie', async (target) => {
  expect(await routeOfLogits(target, [0, 1, 1, 1])).toEqual(route({ 1: 0.5, 2: 0.5 }));
  expect(await routeOfLogits(target, [0, 0, 0, 0], { groups: { count: 2, keep: 1 } })).toEqual(
    route({ 0: 0.5, 1: 0.5 }),
  );
});

onEachBackend(
  'extreme logits do not overflow, and the last of 512 experts is reached',
  async (target) => {
    expect(await routeOfLogits(target, [-2000, 1000, 0, 1000])).toEqual(route({ 1: 0.5, 3: 0.5 }));
    const options = mixture(512, 1, { dHidden: 32, routerBias: new Float32Array(512).with(511, 100) });
    const x = randomValues(D_MODEL, 1);
    expectAccurate((await target.createMoE(options)).forwardSync(x), referenceMixture(options, x), D_MODEL);
  },
  [16],
);

onEachBackend('a NaN token is routed to experts that exist', async (target) => {
  for (const options of [families.Mixtral, families['DeepSeek-V3']]) {
    const { experts } = await (await target.createMoE(options)).route(new Float32Array(D_MODEL).fill(NaN));
    expect(experts.filter((expert) => options.experts[expert])).toHaveLength(options.topK);
  }
});

onEachBackend('a mixture describes itself', async (target) => {
  const { kind, variant, dModel, dHidden, parameterCount } = await target.createMoE(families['Qwen2-MoE']);
  expect({ kind, variant, dModel, dHidden }).toEqual({ kind: 'moe', variant: 'swiglu', dModel: D_MODEL, dHidden: 41 });
  expect(parameterCount).toBe(D_MODEL * (12 * 3 * 41 + 12 + 3 * 100 + 1));
});
