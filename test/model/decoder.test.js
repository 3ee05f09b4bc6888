// The decoder against transformers, on every target.

import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Settings } from '../../dist/checkpoint/models/settings.js';
import { watchReads } from '../../dist/checkpoint/progress.js';
import { withCheckpoint } from '../../dist/checkpoint/read.js';
import { CpuLayer } from '../../dist/cpu/backend.js';
import { floatsOf } from '../../dist/cpu/machines/machine.js';
import { packMatrix, widenedMatrix } from '../../dist/cpu/matrix.js';
import { selectEngine } from '../../dist/cpu/select.js';
import { weightTypes } from '../../dist/formats/types.js';
import { planDecoder } from '../../dist/model/checkpoint/plan.js';
import { Decoder } from '../../dist/model/cpu/decoder.js';
import { packDecoder } from '../../dist/model/cpu/weights.js';
import { embeddingKernel } from '../../dist/model/kernels/embedding.js';
import { blockTotalsKernel, TOTAL_BLOCK } from '../../dist/model/kernels/softmax.js';
import { tensorsOf, withTensors } from '../checkpoint/files.js';
import { expectSameBits } from '../support/compare.js';
import { copiedAs } from '../support/outside.js';
import { randomValues } from '../support/random.js';
import { randomStoredMatrix } from '../support/stored.js';
import { onEachBackend, onEveryIsa, onEveryTarget } from '../support/targets.js';
import {
  asCheckpoint,
  cases,
  collect,
  expectLogitsOf,
  largestDifference,
  modelPath,
  open,
  openOn,
} from './fixtures.js';

onEveryTarget('each family gives the logits, greedy tokens and perplexity of transformers', async (target) => {
  for (const [name, { ids, greedy, perplexity }] of Object.entries(cases)) {
    const model = await openOn(target, modelPath(name));
    await expectLogitsOf(name, model);
    const generated = await collect(model.generate(ids.slice(0, 60), { temperature: 0, maxTokens: greedy.length }));
    expect(generated.ids, name).toEqual(greedy);
    const measured = await model.perplexity(ids.slice(0, 200));
    expect(measured.perplexity / perplexity, name).toBeCloseTo(1, 4);
  }
});

test.each(Object.keys(cases))('%s is the same model from GGUF', async (name) => {
  const model = await open(modelPath(`${name}.gguf`), { tokenizer: false });
  await expectLogitsOf(name, model);
  expect(model.parameterCount).toBe(cases[name].parameterCount);
  expect((await open(modelPath(name), { tokenizer: false })).parameterCount).toBe(model.parameterCount);
});

onEachBackend("a token's logits have the same bits however long the prompt is", async (target) => {
  for (const name of ['llama3', 'qwen3_moe']) {
    const model = await openOn(target, modelPath(name), { dtype: 'q8_0' });
    const { ids } = cases[name];
    const whole = await model.logits(ids);
    const samePrefix = async (length) => {
      const part = await model.logits(ids.slice(0, length));
      expectSameBits(part, whole.subarray(0, part.length), `${length} tokens of ${name}`);
    };
    const lengths = fc.integer({ min: 1, max: ids.length });
    await fc.assert(fc.asyncProperty(lengths, samePrefix), { seed: 1, numRuns: 8, examples: [[1], [65], [513]] });
  }
});

onEachBackend('generating token by token agrees with one pass over the whole text', async (target) => {
  const model = await openOn(target, modelPath('qwen2'), { dtype: 'q4_0' });
  const prompt = cases.qwen2.ids.slice(0, 490);
  const { ids } = await collect(model.generate(prompt, { temperature: 0, maxTokens: 100 }));
  const logits = await model.logits([...prompt, ...ids]);
  const likeliest = ids.map((_, n) => {
    const row = logits.subarray((489 + n) * model.vocabularySize, (490 + n) * model.vocabularySize);
    return row.indexOf(Math.max(...row));
  });
  expect(ids).toEqual(likeliest);
});

onEveryIsa('a step whose long context threads share has the bits of a prompt', async (target) => {
  for (const dtype of ['f32', 'q8_0']) {
    const config = { max_position_embeddings: 2048 };
    const { ids } = cases.llama3;
    const prompt = [...ids, ...ids, ...ids].slice(0, 1534);
    const logitsAfter = async (threads, steps) => {
      const cpu = new CpuLayer({ backend: target.backend, threads });
      const weights = await withCheckpoint(modelPath('llama3'), {}, async (checkpoint) => {
        const { load } = await planDecoder(checkpoint, new Settings(checkpoint.config, config));
        return packDecoder(cpu.set, threads, await load(watchReads([]).read), { dtype });
      });
      const decoder = new Decoder(cpu.set, threads, weights, () => {});
      const sequence = { pages: [], length: 0 };
      let last = await decoder.next(sequence, Uint32Array.from([...prompt, ...ids.slice(0, 4 - steps)]), 1);
      for (const id of ids.slice(4 - steps, 4)) last = await decoder.next(sequence, Uint32Array.of(id), 1);
      const logits = last.logits.slice();
      decoder.free();
      return logits;
    };
    expectSameBits(await logitsAfter(3, 4), await logitsAfter(1, 0), dtype);
  }
});

onEveryIsa("the sampler's kernel totals the weights above a floor, block by block", async ({ backend }) => {
  const { engine } = selectEngine(backend);
  const [width, temperature, floor] = [2 * TOTAL_BLOCK + 21, 0.7, -1];
  const logits = randomValues(width, 1, 4);
  const peak = Math.max(...logits);
  const [rows, settings] = [4 * (width + 5), 8].map((bytes) => engine.machine.allocate(bytes));
  floatsOf(rows, width + 1).set([...logits, peak]);
  floatsOf(settings, 2).set([1 / temperature, floor]);
  engine.runOnce(blockTotalsKernel, { rows, width, totals: rows.address + 4 * width, settings }, 3);
  const totals = floatsOf(rows, width + 5).slice(-3);
  for (const [block, total] of totals.entries()) {
    const kept = [...logits.subarray(block * TOTAL_BLOCK, (block + 1) * TOTAL_BLOCK)].filter((x) => x > floor);
    expect(total / kept.reduce((sum, x) => sum + Math.exp((x - peak) / temperature), 0)).toBeCloseTo(1, 5);
  }
  for (const block of [rows, settings]) block.free();
});

onEveryIsa('cheaper types stay near the exact logits, and say what they are', async (target) => {
  for (const [dtype, compute, tolerance] of [
    ['f32', 'f32', 1e-4],
    ['f16', 'f32', 1e-3],
    ['bf16', 'bf16', 0.2],
    ['q8_0', 'f32', 0.3],
    ['q8_0', 'int8', 0.4],
  ]) {
    const model = await openOn(target, modelPath('llama3.gguf'), { dtype, compute });
    await expectLogitsOf('llama3', model, tolerance);
    if (compute !== 'bf16') expect(model.info.compute).toBe(compute);
  }
});

onEachBackend('matrices may differ in type within a layer, and from layer to layer', async (target) => {
  const name = 'model.layers.1.self_attn.k_proj.weight';
  const { shape, bytes } = tensorsOf(asCheckpoint('llama3'))[name];
  const widened = Uint32Array.from(copiedAs(Uint16Array, bytes), (half) => half << 16);
  const mixed = withTensors(asCheckpoint('llama3'), {
    [name]: { dtype: 'F32', shape, bytes: Buffer.from(widened.buffer) },
  });
  await expectLogitsOf('llama3', await openOn(target, mixed));
  await expectLogitsOf('llama3', await openOn(target, mixed, { compute: 'bf16' }), 0.2);
});

onEveryIsa('an embedding is read out of a packed matrix of any type', async ({ backend }) => {
  const { engine } = selectEngine(backend);
  const [picked, width] = [Uint32Array.of(69, 0, 37), 512];
  const [ids, rows] = [picked.byteLength, 4 * picked.length * width].map((bytes) => engine.machine.allocate(bytes));
  ids.bytes.set(new Uint8Array(picked.buffer));
  for (const type of Object.keys(weightTypes)) {
    const matrix = await packMatrix(engine, randomStoredMatrix(type, 70, width, 1));
    const { layout, block: weights, outputBytes } = matrix;
    engine.runOnce(embeddingKernel(layout), { weights, outputBytes, ids, rows, width }, picked.length);
    const all = new Float32Array(70 * width);
    await widenedMatrix(engine, matrix, () => {}).read(0, 70, new Uint8Array(all.buffer));
    const expected = [...picked].flatMap((id) => [...all.subarray(id * width, (id + 1) * width)]);
    expectSameBits(floatsOf(rows, expected.length), expected, type);
  }
});

test('tied embeddings are held once, in their stored type', async () => {
  const bytesOf = async (source, options) => (await open(source, { tokenizer: false, ...options })).info.bytes;
  const head = { dtype: 'BF16', shape: [340, 24], bytes: Buffer.alloc(340 * 24 * 2) };
  const withHead = withTensors(asCheckpoint('llama3'), { 'lm_head.weight': head });
  const tied = await bytesOf(modelPath('llama3'));
  expect(await bytesOf(withHead)).toBe(tied);
  // Padded to whole panels of 32 × 32.
  expect(await bytesOf(withHead, { config: { tie_word_embeddings: false } })).toBe(tied + 352 * 32 * 2);
});

test('what an earlier text left in the cache does not reach a later one', async () => {
  const embedding = Buffer.from(new Float32Array(37 * 24).map((_, i) => (i < 24 ? NaN : Math.sin(i))).buffer);
  const damaged = { 'model.embed_tokens.weight': { dtype: 'F32', shape: [37, 24], bytes: embedding } };
  const model = await open(withTensors(asCheckpoint('mistral'), damaged), { tokenizer: false });
  const before = await model.logits([3, 4, 5]);
  expect((await model.logits(Array(100).fill(0))).every(Number.isNaN)).toBe(true);
  await expect(model.generate([0]).next()).rejects.toThrow('the model gave a logit that is not finite');
  await expect(model.perplexity([0, 1, 2, 3])).rejects.toThrow('the model gave a logit that is not finite');
  expect(largestDifference(await model.logits([3, 4, 5]), before)).toBe(0);
});
