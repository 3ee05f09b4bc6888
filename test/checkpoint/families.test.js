import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { inspectCheckpoint, listFFNs, loadFFN } from '../../dist/index.js';
import { expectAccurate, relativeError } from '../support/compare.js';
import {
  expectedFor,
  expectSameAs,
  fixture,
  reference,
  runLayer,
  safetensors,
  tensorsOf,
  withConfig,
  zeros,
} from './files.js';

const cases = reference.cases.flatMap(({ layers, variant, y }) =>
  Object.entries(layers).map(([name, layer]) => [name, layer, variant, y]),
);

test.each(cases)('%s, layer %s, matches its reference module', async (name, layer, variant, y) => {
  expectAccurate(await runLayer(fixture(name), { layer }), Float64Array.from(y), reference.dModel);
  for (const summary of (await inspectCheckpoint(fixture(name))).layers) {
    expect(summary).toMatchObject({ variant, dModel: reference.dModel, problem: undefined });
  }
});

test.each([
  ['gemma', 'geglu'],
  ['modernbert', 'geglu-tanh'],
])('the fixtures tell the two GELUs apart: %s as %s', async (name, variant) => {
  expect(relativeError(await runLayer(fixture(name), { variant }), expectedFor(name, 0))).toBeGreaterThan(5e-5);
});

test("the checkpoint's own parameters outlast naming its variant", async () => {
  await expectSameAs('gpt_oss', fixture('gpt_oss'), { variant: 'swiglu-clamped' });
  await expectSameAs('gpt_oss', withConfig('gpt_oss', { swiglu_limit: 9 }), { limit: 4 });
});

describe('choosing a layer', () => {
  const blocks = (...numbers) =>
    safetensors(
      Object.fromEntries(
        numbers.flatMap((n) => [
          [`layers.${n}.feed_forward.w1.weight`, zeros(n + 1, 2)],
          [`layers.${n}.feed_forward.w3.weight`, zeros(n + 1, 2)],
          [`layers.${n}.feed_forward.w2.weight`, zeros(2, n + 1)],
        ]),
      ),
    );

  test('layers are listed in model order', async () => {
    expect((await listFFNs(blocks(10, 2, 1))).map(({ layer }) => layer)).toEqual([1, 2, 10]);
    const widths = { layer: 0, kind: 'dense', dModel: 32, dHidden: 24 };
    expect(await listFFNs(fixture('t5-gated'))).toEqual([
      { name: 'encoder.block.0.layer.1.DenseReluDense', ...widths },
      { name: 'decoder.block.0.layer.2.DenseReluDense', ...widths },
    ]);
    expect((await listFFNs(fixture('t5-gated.gguf'))).map(({ name }) => name)).toEqual(['enc.blk.0', 'dec.blk.0']);
  });

  test("'layers.1' is not the start of 'layers.10'", async () => {
    expect((await loadFFN(blocks(1, 10), { layer: 'layers.1' })).dHidden).toBe(2);
    await expect(loadFFN(blocks(10), { layer: 'layers.1' })).rejects.toThrow(RangeError);
  });

  test.each([
    ['llama', undefined, TypeError, /layer is needed.*from 0 to 1/],
    ['llama', 2, RangeError, /no layer 2.*from 0 to 1/],
    ['t5-gated', 0, RangeError, /fits 'encoder.block.0.*'decoder.block.0/],
  ])('%s with layer %s is refused', async (name, layer, kind, message) => {
    const loading = loadFFN(fixture(name), { layer });
    await expect(loading).rejects.toThrow(kind);
    await expect(loading).rejects.toThrow(message);
  });
});

describe('a model that we do not know', () => {
  const mlp = 'model.layers.0.mlp.';

  test('needs only a variant where its names leave no doubt', async () => {
    await expectSameAs('gemma2', withConfig('gemma2', { model_type: 'novel' }), { variant: 'geglu-tanh' });
  });

  test('takes its config as an option', async () => {
    const config = JSON.parse(readFileSync(fixture('olmoe', 'config.json'), 'utf8'));
    await expectSameAs('olmoe', readFileSync(fixture('olmoe', 'model.safetensors')), { config });
  });

  test('is named by `tensors`, and its biases are found', async () => {
    const renamed = Object.entries(tensorsOf('llama-bias-f16')).map(([name, tensor]) => [
      name.replace(mlp, ''),
      tensor,
    ]);
    const tensors = { gate: 'gate_proj.weight', up: 'up_proj', down: 'down_proj.weight' };
    const options = { tensors, variant: 'swiglu', beta: 1.702 };
    await expectSameAs('llama-bias-f16', safetensors(Object.fromEntries(renamed)), options);
  });

  test.each([
    ['gate-first', (gate, up) => [...gate, ...up]],
    ['gate-last', (gate, up) => [...up, ...gate]],
    ['interleaved', (gate, up) => gate.flatMap((row, i) => [row, up[i]])],
  ])('may be fused %s, biases too', async (split, arrange) => {
    const original = tensorsOf('llama-bias-f16');
    const rows = ({ bytes }) =>
      Array.from({ length: 40 }, (_, i) => bytes.subarray((i * bytes.length) / 40, ((i + 1) * bytes.length) / 40));
    const fuse = (kind, shape) => {
      const halves = ['gate', 'up'].map((part) => rows(original[`${mlp}${part}_proj.${kind}`]));
      return { dtype: 'F16', shape, bytes: Buffer.concat(arrange(...halves)) };
    };
    const file = safetensors({
      'fc1.weight': fuse('weight', [80, 32]),
      'fc1.bias': fuse('bias', [80]),
      'fc2.weight': original[`${mlp}down_proj.weight`],
      'fc2.bias': original[`${mlp}down_proj.bias`],
    });
    const tensors = { gateUp: 'fc1.weight', down: 'fc2.weight', split };
    await expectSameAs('llama-bias-f16', file, { tensors, variant: 'swiglu', beta: 1.702 });
  });
});

describe('inspectCheckpoint', () => {
  test('counts a dense layer and the whole model', async () => {
    const parameters = Object.values(tensorsOf('llama')).reduce((sum, { bytes }) => sum + bytes.length / 4, 0);
    const summary = await inspectCheckpoint(fixture('llama'));
    expect(summary).toMatchObject({ format: 'safetensors', architecture: 'llama', parameters, bytes: 4 * parameters });
    expect(summary.layers[1]).toMatchObject({
      types: ['f32'],
      parameters: 3840,
      bytes: 15360,
      share: 3840 / parameters,
    });
  });

  test('gives types and experts', async () => {
    const last = async (name) => (await inspectCheckpoint(fixture(name))).layers.at(-1);
    expect((await last('llama-mixed.gguf')).types).toEqual(['q4_0', 'q5_1', 'q8_0']);
    expect(await last('deepseek_v3')).toMatchObject({ kind: 'moe', experts: { count: 12, topK: 3, sharedHidden: 8 } });
    const parameters = 3 * (3 * 32 * 64 + 2 * 64 + 32 + 32 + 1);
    for (const name of ['gpt_oss-mxfp4', 'gpt_oss-original', 'gpt_oss.gguf']) {
      expect(await last(name)).toMatchObject({ types: ['mxfp4'], dHidden: 64, parameters });
    }
  });

  test('lists a layer whose gate is unknown, and says why', async () => {
    const { layers } = await inspectCheckpoint(readFileSync(fixture('gemma', 'model.safetensors')));
    expect(layers[0]).toMatchObject({ dHidden: 40, variant: undefined, problem: expect.stringContaining('`variant`') });
  });
});
