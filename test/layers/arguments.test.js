// A wrong kind of argument is a TypeError and a wrong size a RangeError. The message names the argument.

import fc from 'fast-check';
import { describe, expect, test, vi } from 'vitest';
import { createFFN, createMoE, gate, hiddenWidth } from '../../dist/index.js';
import { expectSameBits } from '../support/compare.js';
import { randomMatrix, randomValues, randomWeights } from '../support/random.js';
import { onEachBackend } from '../support/targets.js';

const EITHER = [TypeError, RangeError];

function expectRefusal(error, kinds, words) {
  expect([kinds].flat(), `${words}: ${error}`).toContain(error?.constructor);
  expect(error.message).toMatch(words);
}

function thrownBy(call) {
  try {
    call();
  } catch (error) {
    return error;
  }
}

/** An async function must reject, and not throw. */
const rejectionOf = (promise) =>
  promise.then(
    () => undefined,
    (error) => error,
  );

const floats = (length) => new Float32Array(length);
const weights = randomWeights(8, 12);
const withPart = (part) => ({ weights: { ...weights, ...part } });
const fused = { gateUp: randomMatrix(24, 8, 1), down: weights.down, split: 'gate-first' };

describe('createFFN refuses', () => {
  test.each([
    ['no options', undefined, TypeError, /options|dModel/],
    ['no width and no weights', {}, TypeError, /dModel/],
    ['a width as a string', { dModel: '8' }, TypeError, /dModel/],
    ...[0, -1].map((dModel) => [`a width of ${dModel}`, { dModel }, RangeError, /dModel/]),
    ...[1.5, NaN, Infinity].map((dModel) => [`a width of ${dModel}`, { dModel }, EITHER, /dModel/]),
    ['a hidden width of 0', { dModel: 8, dHidden: 0 }, RangeError, /dHidden/],
    ['a size that no memory holds', { dModel: 2 ** 24, dHidden: 2 ** 24 }, RangeError, /\d/],
    ['a size that Wasm cannot hold', { dModel: 2 ** 15, dHidden: 2 ** 15, backend: 'wasm' }, RangeError, /\d/],
    ['an unknown option', { dModel: 8, hiddenSize: 16 }, TypeError, /hiddenSize/],
    ['an unknown variant', { dModel: 8, variant: 'silu' }, EITHER, /variant.*swiglu.*silu/],
    ['an inherited name as a variant', { dModel: 8, variant: 'constructor' }, EITHER, /variant/],
    ['beta where it does not apply', { dModel: 8, variant: 'reglu', beta: 2 }, TypeError, /beta/],
    ['limit where it does not apply', { dModel: 8, limit: 7 }, TypeError, /limit/],
    ['a beta of NaN', { dModel: 8, beta: NaN }, EITHER, /beta/],
    ['a negative limit', { dModel: 8, variant: 'swiglu-clamped', limit: -1 }, RangeError, /limit/],
    ['an unknown dtype', { dModel: 8, dtype: 'int4' }, EITHER, /dtype.*int4/],
    ['an unknown compute', { dModel: 8, compute: 'f64' }, EITHER, /compute.*f64/],
    ['an unknown back end', { dModel: 8, backend: 'metal' }, EITHER, /backend.*metal/],
    ['an unknown layout', { weights, layout: 'rows' }, EITHER, /layout/],
    ['no threads', { dModel: 8, threads: 0 }, RangeError, /threads/],
    ['half a thread', { dModel: 8, threads: 1.5 }, EITHER, /threads/],
    ['a multiple of 0', { dModel: 8, multipleOf: 0 }, RangeError, /multipleOf/],
    ['a flag that is not a boolean', { dModel: 8, residual: 'no' }, TypeError, /residual/],
    ['a seed that is not a number', { dModel: 8, seed: 'a' }, TypeError, /seed/],
    ['a seed beside weights', { weights, seed: 1 }, TypeError, /seed/],
    ['a width that the weights do not have', { weights, dModel: 9 }, RangeError, /dModel/],
    ['a hidden width that the weights do not have', { weights, dHidden: 13 }, RangeError, /dHidden/],
    ['a gated variant without a gate', withPart({ gate: undefined }), TypeError, /gate/],
    ['a plain variant with a gate', { weights, variant: 'relu' }, TypeError, /gate/],
    ['a misspelt bias', withPart({ bias: floats(8) }), TypeError, /bias/],
    ['a matrix without dims', withPart({ up: weights.up.data }), TypeError, /up/],
    [
      'a float64 matrix',
      withPart({ up: { data: new Float64Array(96), dims: [12, 8] } }),
      TypeError,
      /up.*Float32Array/,
    ],
    ['data shorter than its dims', withPart({ up: { data: floats(95), dims: [12, 8] } }), RangeError, /up/],
    ['negative dims', withPart({ up: { data: floats(96), dims: [-12, -8] } }), RangeError, /up/],
    ['three dims', withPart({ up: { data: floats(96), dims: [1, 12, 8] } }), RangeError, /up/],
    ['a transposed matrix', withPart({ down: randomMatrix(12, 8, 1) }), RangeError, /down|up|gate/],
    ['a bias of the wrong length', withPart({ downBias: floats(12) }), RangeError, /downBias.*8.*12/],
    ['a bias as a plain array', withPart({ upBias: Array(12).fill(0) }), TypeError, /upBias/],
    ['a fused matrix with no split', { weights: { ...fused, split: undefined } }, TypeError, /split/],
    ['a fused matrix with odd rows', { weights: { ...fused, gateUp: randomMatrix(23, 8, 1) } }, RangeError, /gateUp/],
    ['a fused bias of half the length', { weights: { ...fused, gateUpBias: floats(12) } }, RangeError, /gateUpBias/],
    ['fused and separate matrices at once', { weights: { ...fused, up: weights.up } }, TypeError, /up/],
    ['a fused matrix for a plain variant', { weights: fused, variant: 'relu' }, TypeError, /gateUp|relu/],
  ])('%s', async (_, options, kinds, words) => {
    expectRefusal(await rejectionOf(createFFN(options)), kinds, words);
  });

  test('an unknown SWIGLU_ISA', async () => {
    vi.stubEnv('SWIGLU_ISA', 'avx3');
    await expect(createFFN({ dModel: 8 })).rejects.toThrow(/SWIGLU_ISA.*avx3/);
  });
});

const mixture = { experts: [weights, weights, weights, weights], router: randomMatrix(4, 8, 1), topK: 2 };

describe('createMoE refuses', () => {
  test.each([
    ['no experts', { experts: [] }, EITHER, /experts/],
    ['experts that are not a list', { experts: weights }, TypeError, /experts/],
    [
      'experts of different widths',
      { experts: mixture.experts.with(3, randomWeights(9, 12)) },
      RangeError,
      /experts\[3]/,
    ],
    ['a missing router', { router: undefined }, TypeError, /router/],
    ['a transposed router', { router: randomMatrix(8, 4, 1) }, RangeError, /router|experts/],
    ['a router bias of the wrong length', { routerBias: floats(3) }, RangeError, /routerBias/],
    ['a missing topK', { topK: undefined }, TypeError, /topK/],
    ['no choices', { topK: 0 }, RangeError, /topK/],
    ['more choices than experts', { topK: 5 }, RangeError, /topK/],
    ['an unknown scoring', { scoring: 'tanh' }, EITHER, /scoring/],
    ['a scale of NaN', { scale: NaN }, EITHER, /scale/],
    ['a selection bias of the wrong length', { selectionBias: floats(5) }, RangeError, /selectionBias/],
    ['uneven groups', { groups: { count: 3, keep: 2 } }, RangeError, /groups/],
    ['keeping more groups than there are', { groups: { count: 2, keep: 3 } }, RangeError, /groups/],
    ['kept groups too small for topK', { groups: { count: 4, keep: 1 } }, RangeError, /groups|topK/],
    ['a shared expert of another width', { shared: randomWeights(9, 12) }, RangeError, /shared/],
    ['a shared gate with no shared expert', { sharedGate: randomMatrix(1, 8, 1) }, TypeError, /shared/],
    ['a shared gate of two rows', { shared: weights, sharedGate: randomMatrix(2, 8, 1) }, RangeError, /sharedGate/],
    ['an unknown option', { top_k: 2 }, TypeError, /top_k/],
  ])('%s', async (_, change, kinds, words) => {
    expectRefusal(await rejectionOf(createMoE({ ...mixture, ...change })), kinds, words);
  });
});

test.each([
  ['gate, unequal lengths', () => gate(floats(3), floats(4)), RangeError, /3.*4|4.*3/],
  ['gate, a plain array', () => gate([1], floats(1)), TypeError, /\bg\b.*Float32Array/],
  ['gate, no second operand', () => gate(floats(1)), TypeError, /\bu\b/],
  ['gate, an unknown option', () => gate(floats(1), floats(1), { alpha: 1 }), TypeError, /alpha/],
  [
    'gate, a beta that does not apply',
    () => gate(floats(1), floats(1), { variant: 'glu', beta: 1 }),
    TypeError,
    /beta/,
  ],
  ['hiddenWidth, 0', () => hiddenWidth(0), RangeError, /dModel/],
  ['hiddenWidth, a string', () => hiddenWidth('512'), TypeError, /dModel/],
  ['hiddenWidth, a negative multiplier', () => hiddenWidth(8, { multiplier: -1 }), RangeError, /multiplier/],
  ['hiddenWidth, an unknown option', () => hiddenWidth(8, { multiple_of: 8 }), TypeError, /multiple_of/],
])('%s is refused', (_, call, kinds, words) => {
  expectRefusal(thrownBy(call), kinds, words);
});

const arena = floats(64);
const sharedMemory = new SharedArrayBuffer(256);

const badInputs = [
  [undefined, TypeError, /\bx\b/],
  [null, TypeError, /\bx\b/],
  [Array(8).fill(0), TypeError, /\bx\b.*Float32Array/],
  [new Float64Array(8), TypeError, /\bx\b.*Float32Array.*Float64Array/],
  [new Uint8Array(32), TypeError, /\bx\b/],
  [floats(9), RangeError, /\bx\b.*8.*9|\bx\b.*9.*8/],
];

const badCalls = [
  ...badInputs.map(([x, ...refusal]) => [[x], ...refusal]),
  [[{ data: floats(16), dims: [8, 2] }], RangeError, /\bx\b/],
  [[{ data: floats(16), dims: [3, 8] }], RangeError, /\bx\b/],
  [[{ data: floats(16) }], TypeError, /\bx\b/],
  [[floats(16), { out: floats(8) }], RangeError, /out.*16.*8/],
  [[floats(16), { out: floats(24) }], RangeError, /out/],
  [[floats(16), { out: new Int32Array(16) }], TypeError, /out/],
  [[floats(16), { output: floats(16) }], TypeError, /output/],
  [[floats(16), floats(16)], TypeError, /option/],
  [[arena.subarray(0, 16), { out: arena.subarray(8, 24) }], RangeError, /out.*overlap|overlap.*out/],
  [[arena.subarray(15, 31), { out: arena.subarray(0, 16) }], RangeError, /overlap/],
  [[new Float32Array(sharedMemory, 0, 16), { out: new Float32Array(sharedMemory, 4, 16) }], RangeError, /overlap/],
];

onEachBackend('a bad call is refused, and the layer still works', async (target) => {
  for (const layer of [await target.createFFN({ weights }), await target.createMoE(mixture)]) {
    const x = randomValues(16, 1);
    const expected = layer.forwardSync(x);
    for (const [args, ...refusal] of badCalls) {
      expectRefusal(
        thrownBy(() => layer.forwardSync(...args)),
        ...refusal,
      );
      expectRefusal(await rejectionOf(layer.forward(...args)), ...refusal);
    }
    for (const [input, ...refusal] of badInputs) {
      expectRefusal(await rejectionOf(layer.kind === 'moe' ? layer.route(input) : layer.hidden(input)), ...refusal);
    }
    const neighbours = floats(32);
    neighbours.set(x);
    expectSameBits(layer.forwardSync(neighbours.subarray(0, 16), { out: neighbours.subarray(16) }), expected);
  }
});

onEachBackend(
  'any value as an argument gives a result, a TypeError or a RangeError',
  async (target) => {
    const layer = await target.createFFN({ weights });
    const anything = fc.anything({ withTypedArray: true, withBigInt: true, withNullPrototype: true, maxDepth: 1 });
    const value = fc.oneof(anything, fc.float32Array({ maxLength: 17 }), fc.record({ data: anything, dims: anything }));
    const option = fc.constantFrom('variant', 'beta', 'dtype', 'layout', 'weights', 'dHidden', 'normalize');
    const property = fc.asyncProperty(value, value, option, async (a, b, name) => {
      const errors = [
        thrownBy(() => layer.forwardSync(a, { out: b })),
        thrownBy(() => target.gate(a, b)),
        await rejectionOf(target.createFFN({ weights, [name]: a })),
      ];
      for (const error of errors.filter(Boolean)) expectRefusal(error, EITHER, /^(?!Cannot (read|convert))/);
    });
    await fc.assert(property, { seed: 1702, numRuns: 200 });
  },
  [1],
);
