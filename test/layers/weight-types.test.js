import { expect, test } from 'vitest';
import { rowBytes, weightTypes } from '../../dist/formats/types.js';
import { expectAccurate, expectSameBits, expectSameValues, forwardCheck, relativeError } from '../support/compare.js';
import { forward, onGpu } from '../support/gpu.js';
import { randomValues, randomWeights, tokensWithOutliers } from '../support/random.js';
import { referenceForward, referenceHidden, rowsOf } from '../support/reference.js';
import { ggmlInt8, halfValue, pytorchBf16, roundToBf16, roundToHalf } from '../support/rounding.js';
import { decodedBy, randomStoredBlock, storedBlock, storedMatrix } from '../support/stored.js';
import { once, onEveryIsa, onEveryTarget } from '../support/targets.js';

const MATRICES = ['gate', 'up', 'down'];
const FLOAT_TYPES = ['f32', 'f16', 'bf16', 'fp8'];
const FROM_MOST_EXACT = ['f32', 'bf16', 'int8'];
// A software adapter takes seconds to compile each form, so there a type meets the two that decode in different ways.
const TOKENS = onGpu ? 64 : 24;
const FEW_TOKENS = onGpu ? [1] : [1, 4];

/** For plain tokens and ones with outliers: the exact result, and a check against each `compute`'s promise. */
function promises(weights, types, options) {
  const dModel = weights.down.dims[0];
  const blockSizeOf = (matrix) => weightTypes[types[MATRICES.findIndex((name) => weights[name] === matrix)]].blockSize;
  return [randomValues(TOKENS * dModel, 4), tokensWithOutliers(TOKENS, dModel, 5)].map((x) => {
    const exact = referenceForward(weights, x, options);
    const noWorseThan = (arithmetic) => {
      const peerError = relativeError(referenceForward(weights, x, options, arithmetic), exact);
      return (y) => expect(relativeError(y, exact) / peerError, "error over the peer's").toBeLessThanOrEqual(1.1);
    };
    const f32 = (y) => expectAccurate(y, exact, dModel);
    return { x, f32, bf16: noWorseThan(pytorchBf16), int8: noWorseThan(ggmlInt8(blockSizeOf)) };
  });
}

/** A layer may be more exact than asked, never less, and is held to what its `info` says. */
async function expectPromisesKept(layer, compute, cases) {
  expect(FROM_MOST_EXACT.slice(0, FROM_MOST_EXACT.indexOf(compute) + 1)).toContain(layer.info.compute);
  for (const { x, ...checks } of cases) {
    const y = await forward(layer, x);
    checks[compute](y);
    checks[layer.info.compute](y);
    for (const tokens of FEW_TOKENS) {
      const last = (values) => values.subarray(-tokens * layer.dModel);
      expectSameBits(await forward(layer, last(x)), last(y), `the last ${tokens} alone`);
    }
  }
}

const TYPES = Object.keys(weightTypes);
const typeSets = [
  // On a GPU three types share a layer, which is a third of the shaders.
  ...TYPES.flatMap((type, i) => {
    if (!onGpu) return [[type, type, type]];
    return i % 3 ? [] : [[0, 1, 2].map((next) => TYPES[(i + next) % TYPES.length])];
  }),
  ['q4_k', 'q4_k', 'q6_k'],
  ['q5_0', 'q5_0', 'f16'],
  ['bf16', 'bf16', 'q4_1'],
  ['q2_k', 'q8_0', 'q3_k'],
];

for (const types of typeSets) {
  // The down matrix's sums take several slices and end within one. Where the type allows it, so do the panels.
  const widest = Math.max(...types.map((type) => weightTypes[type].blockSize));
  const [dModel, dHidden] = { 1: [67, 603], 32: [96, 608], 256: [256, 768] }[widest];
  const block = once(() => randomStoredBlock(types, dModel, dHidden));
  const cases = once(async (layer) => promises(await layer.weights(), types));
  for (const compute of FROM_MOST_EXACT) {
    onEveryTarget(`${[...new Set(types)].join(' and ')} weights, compute: ${compute}`, async (target) => {
      const layer = await target.buildLayer(block(), { compute });
      await expectPromisesKept(layer, compute, await cases(layer));
    });
  }
}

onEveryIsa('block types default to int8, and float types to f32', async (target) => {
  for (const type of Object.keys(weightTypes)) {
    const layer = await target.buildLayer(randomStoredBlock([type], 256, 256));
    const hasByteDots = !(onGpu && layer.info.isa.startsWith('apple'));
    expect(layer.info.compute, type).toBe(hasByteDots && !FLOAT_TYPES.includes(type) ? 'int8' : 'f32');
  }
});

for (const [dtype, compute] of [
  ['f16', 'f32'],
  ['bf16', 'bf16'],
  ['q8_0', 'int8'],
  ['q4_0', 'int8'],
  ['q4_0', 'f32'],
]) {
  for (const [dModel, dHidden, variant] of [
    [101, 173, 'geglu'],
    [65, 1365, 'swiglu-clamped'],
    [1057, 97, 'relu'],
  ]) {
    const weights = once(() => randomWeights(dModel, dHidden, { bias: true, gated: variant !== 'relu' }));
    const cases = once(async (layer) => promises(await layer.weights(), [dtype, dtype, dtype], { variant }));
    onEveryTarget(`dtype: ${dtype}, compute: ${compute}, ${variant} at ${dModel} × ${dHidden}`, async (target) => {
      const layer = await target.createFFN({ weights: weights(), variant, dtype, compute });
      await expectPromisesKept(layer, compute, await cases(layer));
    });
  }
}

onEveryTarget('the largest codes and activations do not saturate a byte multiply', async (target) => {
  const extreme = (rows, columns) => {
    const bytes = new Uint8Array(rows * rowBytes('q8_0', columns));
    for (const [i, block] of rowsOf(bytes, 34).entries()) block.fill(i % 4 < 2 ? 127 : 128).set([0, 0x14]);
    return storedMatrix('q8_0', rows, columns, bytes);
  };
  const layer = await target.buildLayer(storedBlock(undefined, extreme(64, 64), extreme(64, 64)));
  // Each token is one value, which int8 holds exactly.
  const x = new Float32Array(128).fill(127).fill(-127, 64);
  const expected = referenceForward(await layer.weights(), x, { variant: 'relu' });
  expect(relativeError(await forward(layer, x), expected)).toBeLessThan(1e-2);
});

onEveryTarget('int8 takes blocks of zeros, and tokens that are tiny or huge', async (target) => {
  const layer = await target.createFFN({ dModel: 96, dHidden: 128, dtype: 'q8_0' });
  const weights = await layer.weights();
  for (const size of [1e-10, 1, 1e10]) {
    const x = randomValues(96, 1, size).fill(0, 32, 64);
    expect(relativeError(await forward(layer, x), referenceForward(weights, x)), `size ${size}`).toBeLessThan(3e-2);
    expect(relativeError(await layer.hidden(x), referenceHidden(weights, x)), `size ${size}`).toBeLessThan(3e-2);
  }
  expectSameValues(await forward(layer, new Float32Array(96)), new Float32Array(96));
});

/** For each type: where its f16 scale and offset lie, then the `gguf` package's y[0], y[17], last y and Σ (i+1)·y[i]. */
const VECTORS = {
  q8_0: [[0], 42.5, -27, -24, -4040],
  q4_0: [[0], -1.5, -0.5, 0, -259],
  q4_1: [[0, 2], 7.75, 6.25, 6.25, 2123.5],
  q5_0: [[0], 4.5, 0, 0.5, 56],
  q5_1: [[0, 2], 9.75, 2.75, 2.75, 4082.5],
  iq4_nl: [[0], -17.5, -5, 0.5, -3459.5],
  mxfp4: [[], 0, 1.5, 1.5, 159.5],
  q2_k: [[80, 82], 16.5, -0.75, 2.25, 121565],
  q3_k: [[108], 40.5, 64, 21, 88572.5],
  q4_k: [[0, 2], 157.75, -12.75, 24.25, 3786420],
  q5_k: [[0, 2], 405.75, -12.75, 54.25, 8013724],
  q6_k: [[208], -715.5, 256, -30, 392210],
  iq4_xs: [[0], 32.5, 17.5, -8, -1045567],
};

for (const [type, [factors, ...expected]] of Object.entries(VECTORS)) {
  onEveryIsa(`${type} decodes to known values`, async (target) => {
    const { blockSize, blockBytes } = weightTypes[type];
    const bytes = Uint8Array.from({ length: blockBytes }, (_, t) => 37 * t + 11);
    for (const [i, at] of factors.entries()) bytes.set([0, [0x38, 0x34][i]], at);
    if (type === 'mxfp4') bytes[0] = 126;
    const y = await decodedBy(target, storedMatrix(type, 1, blockSize, bytes));
    expectSameValues([y[0], y[17], y.at(-1), y.reduce((sum, value, i) => sum + (i + 1) * value, 0)], expected);
  });
}

onEveryIsa('every finite f16 decodes exactly', async (target) => {
  const bits = Uint16Array.from({ length: 65_536 }, (_, i) => ((i & 0x7c00) === 0x7c00 ? 0 : i));
  const y = await decodedBy(target, storedMatrix('f16', 256, 256, new Uint8Array(bits.buffer)));
  expectSameValues(y, Float32Array.from(bits, halfValue));
});

onEveryIsa('fp8 is e4m3 with subnormals, times its scale', async (target) => {
  const bytes = new Uint8Array(36);
  bytes.set([0x00, 0x01, 0x07, 0x08, 0x38, 0xb9, 0x78, 0x7e, 0xfe]);
  new DataView(bytes.buffer).setFloat32(32, 0.5, true);
  const expected = [0, 2 ** -9, 7 * 2 ** -9, 2 ** -6, 1, -1.125, 256, 448, -448].map((value) => value / 2);
  expectSameValues((await decodedBy(target, storedMatrix('fp8', 1, 32, bytes))).subarray(0, 9), expected);
});

onEveryIsa('f16 weights below the normal range still count', async (target) => {
  const weights = randomWeights(64, 96);
  weights.down.data = weights.down.data.map((value) => value * 1e-4);
  const layer = await target.createFFN({ weights, dtype: 'f16' });
  const x = randomValues(TOKENS * 64, 1);
  forwardCheck(await layer.weights(), x)(await forward(layer, x));
});

onEveryIsa('`dtype` rounds to the nearest 16-bit float, ties to even, and leaves biases alone', async (target) => {
  const weights = randomWeights(37, 45, { bias: true });
  weights.up.data.set([1 + 2 ** -11, 1 + 3 * 2 ** -11, 1 + 2 ** -8, 1 + 3 * 2 ** -8, 2 ** -25, 3 * 2 ** -25, 65_519]);
  for (const [dtype, round] of Object.entries({ f16: roundToHalf, bf16: roundToBf16 })) {
    const held = await (await target.createFFN({ weights, dtype })).weights();
    for (const name of MATRICES) {
      expectSameValues(held[name].data, weights[name].data.map(round), `${dtype} ${name}`);
      expectSameBits(held[`${name}Bias`], weights[`${name}Bias`]);
    }
  }
});

onEveryIsa('`dtype` quantises at any width, to within a step', async (target) => {
  for (const [dtype, steps] of Object.entries({ q8_0: 127, q4_0: 7.9 })) {
    for (const width of [1, 31, 32, 33, 100]) {
      const weights = randomWeights(width, 5);
      const { up } = await (await target.createFFN({ weights, dtype })).weights();
      expect(up.dims).toEqual([5, width]);
      const step = Math.max(...weights.up.data.map(Math.abs)) / steps;
      const worst = Math.max(...up.data.map((value, i) => Math.abs(value - weights.up.data[i])));
      expect(worst, `${dtype} at width ${width}`).toBeLessThanOrEqual(step);
    }
  }
});

onEveryIsa('`dtype` converts stored blocks too', async (target) => {
  const block = randomStoredBlock(['q4_k', 'q4_k', 'q6_k'], 256, 256);
  const held = async (dtype) => (await (await target.buildLayer(block, { dtype })).weights()).down.data;
  const stored = await held(undefined);
  expectSameValues(await held('f32'), stored);
  expectSameValues(await held('bf16'), stored.map(roundToBf16));
});

for (const type of Object.keys(weightTypes)) {
  const block = once(() => randomStoredBlock([type], 256, 256));
  onEveryIsa(`${type} is held within 1.15 times its stored size`, async (target) => {
    for (const compute of FROM_MOST_EXACT) {
      const ratio = (await target.buildLayer(block(), { compute })).info.bytes / (3 * 256 * rowBytes(type, 256));
      expect(ratio, compute).toBeLessThanOrEqual(1.15);
      expect(ratio, compute).toBeGreaterThan(0.85);
    }
  });
}

test('the simulated peers have the errors that the real ones have on random data', () => {
  const weights = randomWeights(128, 352);
  const x = randomValues(TOKENS * 128, 1);
  const errorOf = (arithmetic) =>
    relativeError(referenceForward(weights, x, {}, arithmetic), referenceForward(weights, x));
  expect(errorOf(pytorchBf16)).toBeCloseTo(5e-3, 2);
  expect(errorOf(ggmlInt8(() => 32))).toBeCloseTo(1e-2, 2);
});

onEveryIsa('a matrix that ends within a large block is refused', async (target) => {
  const stored = randomStoredBlock(['q4_k'], 256, 256);
  const down = { weight: { ...stored.down.weight, columns: 224 } };
  const [gate, up] = [stored.gate, stored.up].map(({ weight }) => ({ weight: { ...weight, rows: 224 } }));
  await expect(target.buildLayer({ ...stored, gate, up, down })).rejects.toThrow(/multiple of 256 columns, got 224/);
});
