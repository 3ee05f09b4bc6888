import { expect, test } from 'vitest';
import { createFFN, hiddenWidth } from '../../dist/index.js';
import { expectSameBits, forwardCheck } from '../support/compare.js';
import { forward, onGpu } from '../support/gpu.js';
import { randomValues, randomWeights } from '../support/random.js';
import { rowsOf } from '../support/reference.js';
import { instructionSets, onEveryIsa, onEveryTarget } from '../support/targets.js';

function transposed({ data, dims: [rows, columns] }) {
  return { data: data.map((_, i) => data[(i % rows) * columns + Math.floor(i / rows)]), dims: [columns, rows] };
}

const transposedMatrices = (weights) =>
  Object.fromEntries(Object.entries(weights).map(([name, part]) => [name, part.dims ? transposed(part) : part]));

const fusedOrders = {
  'gate-first': (gate, up) => [...gate, ...up],
  'gate-last': (gate, up) => [...up, ...gate],
  interleaved: (gate, up) => gate.flatMap((row, i) => [row, up[i]]),
};

function fused({ gate, up, gateBias, upBias, ...rest }, split) {
  const [rows, columns] = gate.dims;
  const fuse = (a, b, width) =>
    Float32Array.from(fusedOrders[split](rowsOf(a, width), rowsOf(b, width)).flatMap((row) => [...row]));
  const gateUp = { data: fuse(gate.data, up.data, columns), dims: [2 * rows, columns] };
  return { ...rest, gateUp, gateUpBias: fuse(gateBias, upBias, 1), split };
}

test.each([
  [512, {}, 1365],
  [768, {}, 2048],
  [4096, { multipleOf: 256 }, 11008],
  [5120, { multipleOf: 256 }, 13824],
  [8192, { multipleOf: 4096, multiplier: 1.3 }, 28672],
  [4096, { multipleOf: 1024, multiplier: 1.3 }, 14336],
  [16384, { multipleOf: 4096, multiplier: 1.2 }, 53248],
  [2048, { multipleOf: 256, multiplier: 1.5 }, 8192],
  [2048, { multiplier: 1.5 }, 8191],
])('hiddenWidth(%i, %j) is %i', (dModel, options, expected) => {
  expect(hiddenWidth(dModel, options)).toBe(expected);
});

test.each([
  [{ dModel: 512 }, { kind: 'dense', variant: 'swiglu', dModel: 512, dHidden: 1365, parameterCount: 2_096_640 }],
  [
    { dModel: 512, variant: 'relu' },
    { dHidden: 2048, parameterCount: 2_097_152 },
  ],
  [{ dModel: 512, dHidden: 1024, bias: true }, { parameterCount: 1_575_424 }],
  [{ dModel: 64, multipleOf: 32 }, { dHidden: 192 }],
])('createFFN(%j) has its sizes', async (options, expected) => {
  const layer = await createFFN(options);
  for (const [name, value] of Object.entries(expected)) expect(layer[name], name).toBe(value);
  layer.dispose();
});

onEveryTarget('`info` says what runs', async (target) => {
  const { backend, isa = expect.any(String), threads } = target;
  expect((await target.createFFN({ dModel: 64 })).info).toMatchObject({ backend, isa, threads, compute: 'f32' });
});

test.runIf(!onGpu && process.platform === 'linux' && process.arch === 'x64')(
  'every instruction set of this CPU is used',
  async () => {
    const { readFileSync } = await import('node:fs');
    const flags = /^flags\s*:(.*)$/m.exec(readFileSync('/proc/cpuinfo', 'utf8'))[1].split(' ');
    const needs = {
      'avx512-bf16': ['avx512bw', 'avx512_vnni', 'avx512_bf16'],
      'avx512-vnni': ['avx512bw', 'avx512_vnni'],
      avx512: ['avx512bw'],
      'avx2-vnni': ['avx_vnni'],
      avx2: ['avx2', 'fma', 'f16c'],
    };
    if (flags.includes('amx_bf16')) delete needs['avx512-bf16'];
    const present = Object.keys(needs).filter((isa) => needs[isa].every((flag) => flags.includes(flag)));
    expect(instructionSets.filter(({ backend }) => backend === 'native').map(({ isa }) => isa)).toEqual(present);
  },
);

onEveryIsa('weights are drawn from the seed, as nn.Linear draws them', async (target) => {
  const create = (seed) => target.createFFN({ dModel: 100, dHidden: 400, bias: true, seed });
  const layer = await create(5);
  const weights = await layer.weights();
  expectSameBits((await (await create(5)).weights()).down.data, weights.down.data);
  expect((await (await create(6)).weights()).down.data[0]).not.toBe(weights.down.data[0]);
  expect(weights.gate.data[0]).not.toBe(weights.up.data[0]);
  for (const [name, bound] of Object.entries({ gate: 0.1, up: 0.1, down: 0.05 })) {
    for (const values of [weights[name].data, weights[`${name}Bias`]]) {
      const sorted = values.toSorted();
      expect(Math.max(-sorted[0], sorted.at(-1))).toBeLessThanOrEqual(Math.fround(bound));
      expect(Math.min(-sorted[0], sorted.at(-1))).toBeGreaterThan(0.85 * bound);
    }
  }
  const x = randomValues(300, 1);
  forwardCheck(weights, x)(await forward(layer, x));
});

onEveryIsa('every layout and fused order gives the same layer', async (target) => {
  const weights = randomWeights(35, 50, { bias: true });
  const x = randomValues(3 * 35, 1);
  const check = forwardCheck(weights, x);
  for (const form of [weights, ...Object.keys(fusedOrders).map((split) => fused(weights, split))]) {
    for (const options of [{ weights: form }, { weights: transposedMatrices(form), layout: 'in-out' }]) {
      const layer = await target.createFFN(options);
      expect(await layer.weights()).toEqual(weights);
      check(await forward(layer, x));
    }
  }
});

onEveryIsa('each bias may be given alone', async (target) => {
  const { gate, up, down, ...biases } = randomWeights(35, 50, { bias: true });
  const x = randomValues(3 * 35, 1);
  for (const [name, bias] of Object.entries(biases)) {
    const weights = { gate, up, down, [name]: bias };
    const layer = await target.createFFN({ weights });
    expect(layer.parameterCount).toBe(3 * 35 * 50 + bias.length);
    expect(await layer.weights()).toEqual(weights);
    forwardCheck(weights, x)(await forward(layer, x));
  }
});

onEveryIsa("gpt-oss's alternating gate and up are not read as halves", async (target) => {
  const gateUp = { data: Float32Array.of(1, 2, 3, 4), dims: [4, 1] };
  const down = { data: Float32Array.of(1, 1), dims: [1, 2] };
  const layer = await target.createFFN({ variant: 'swiglu-clamped', weights: { gateUp, down, split: 'interleaved' } });
  expect([...(await layer.hidden(Float32Array.of(1)))]).toEqual([
    expect.closeTo(2.5373873, 5),
    expect.closeTo(14.909643, 5),
  ]);
});

onEveryIsa('a layer shares no memory with the weights that it takes or gives', async (target) => {
  const weights = randomWeights(35, 50, { bias: true });
  const layer = await target.createFFN({ weights });
  const original = randomWeights(35, 50, { bias: true });
  expect(weights).toEqual(original);
  for (const part of [...Object.values(weights), ...Object.values(await layer.weights())])
    (part.data ?? part).fill(NaN);
  expect(await layer.weights()).toEqual(original);
  const x = randomValues(35, 1);
  forwardCheck(original, x)(await forward(layer, x));
});
