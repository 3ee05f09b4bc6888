// A model's public calls: their options, their order and their ends.

import { expect, test } from 'vitest';
import { loadModel } from '../../dist/model/index.js';
import { TOTAL_BLOCK } from '../../dist/model/kernels/softmax.js';
import { createSampler } from '../../dist/model/sampling.js';
import { cases, collect, modelPath, open, withSettings } from './fixtures.js';

const { ids, greedy } = cases.llama3;
const PROMPT = ids.slice(0, 60);
const GREEDY = { temperature: 0, maxTokens: greedy.length };
const withoutText = () => open(modelPath('llama3'), { tokenizer: false });

test('a seed gives its text again, and stats names the one that was drawn', async () => {
  const model = await withoutText();
  const first = model.generate(PROMPT, { maxTokens: 30 });
  const drawn = (await collect(first)).ids;
  const withSeed = async (seed) => (await collect(model.generate(PROMPT, { maxTokens: 30, seed }))).ids;
  expect(await withSeed(first.stats.seed)).toEqual(drawn);
  expect(await withSeed(1)).not.toEqual(await withSeed(2));
});

function drawFrom(logits, options, count) {
  const peak = Math.max(...logits);
  const weights = logits.map((logit) => Math.exp((logit - peak) / options.temperature));
  function blockTotals(floor) {
    const totals = new Float32Array(Math.ceil(logits.length / TOTAL_BLOCK));
    for (let id = 0; id < logits.length; id++)
      if (logits[id] > floor) totals[Math.floor(id / TOTAL_BLOCK)] += weights[id];
    return totals;
  }
  const sample = createSampler({ ...options, seed: 3 });
  return Array.from({ length: count }, () => sample({ logits, peak, blockTotals }));
}

/** Within four standard deviations. */
function expectShare(draws, counts, share) {
  const deviation = Math.sqrt(draws.length * share * (1 - share));
  expect(Math.abs(draws.filter(counts).length - share * draws.length)).toBeLessThanOrEqual(4 * deviation);
}

test.each([
  [{ temperature: 1, topP: 1 }, [0.1, 0.5, 0.15, 0.25]],
  [{ temperature: 0.5, topP: 1 }, [0.01, 0.25, 0.0225, 0.0625].map((square) => square / 0.345)],
  [{ temperature: 1, topP: 0.7 }, [0, 2 / 3, 0, 1 / 3]],
  [{ temperature: 1, topP: 0.8 }, [0, 0.5, 0.15, 0.25].map((share) => share / 0.9)],
  [{ temperature: 1, topP: 1e-9 }, [0, 1, 0, 0]],
  [{ temperature: 1e-30, topP: 1 }, [0, 1, 0, 0]],
])('sampling with %j draws tokens at their probabilities', (options, expected) => {
  const logits = Float32Array.from([0.1, 0.5, 0.15, 0.25], (share) => 7 + Math.log(share));
  const draws = drawFrom(logits, options, 40_000);
  for (const [id, share] of expected.entries()) expectShare(draws, (drawn) => drawn === id, share);
});

test('a long tail of unlikely tokens gets its share, and top-p cuts it', () => {
  // One token has half of the weight. The rest falls evenly from 1/2000 to nothing, so its first half has three quarters.
  const logits = Float32Array.from({ length: 2001 }, (_, id) => Math.log(id === 0 ? 0.5 : (2000.5 - id) / 4e6));
  const all = drawFrom(logits, { temperature: 1, topP: 1 }, 2000);
  expectShare(all, (id) => id === 0, 0.5);
  expectShare(all, (id) => id > 1000, 0.125);
  const cut = drawFrom(logits, { temperature: 1, topP: 0.875 }, 1000);
  expectShare(cut, (id) => id === 0, 0.5 / 0.875);
  expectShare(cut, (id) => id > 1001, 0);
});

test('a model draws from the softmax of its logits at the temperature', async () => {
  const model = await withoutText();
  const logits = await model.logits([5]);
  const weights = logits.map((logit) => Math.exp(logit / 0.4));
  const likeliest = logits.indexOf(Math.max(...logits));
  const draws = [];
  for (let seed = 0; seed < 500; seed++) {
    draws.push(...(await collect(model.generate([5], { temperature: 0.4, topP: 1, maxTokens: 1, seed }))).ids);
  }
  expectShare(draws, (id) => id === likeliest, weights[likeliest] / weights.reduce((a, b) => a + b));
});

test('a generation says why it stopped, and accounts for its tokens', async () => {
  const ending = await open(withSettings('llama3', { eos_token_id: [greedy[3]] }));
  const stopped = ending.generate(PROMPT, GREEDY);
  expect((await collect(stopped)).ids).toEqual(greedy.slice(0, greedy.indexOf(greedy[3]) + 1));
  expect(stopped.stats.stopReason).toBe('end');

  const model = await withoutText();
  const limited = model.generate(PROMPT, GREEDY);
  await collect(limited);
  expect(limited.stats).toMatchObject({ stopReason: 'maxTokens', prompt: { tokens: 60 }, generation: { tokens: 11 } });
  for (const { feedForwardShare } of [limited.stats.prompt, limited.stats.generation]) {
    expect(feedForwardShare).toBeGreaterThan(0);
    expect(feedForwardShare).toBeLessThan(1);
  }

  const full = model.generate(ids);
  expect((await collect(full)).ids).toHaveLength(model.contextLength - ids.length + 1);
  expect(full.stats.stopReason).toBe('contextLength');
});

test('generations and other calls may overlap, and an abandoned one holds nothing up', async () => {
  const model = await withoutText();
  await model.generate(ids).next();
  for await (const _ of model.generate(ids)) break;
  const [first, , second] = await Promise.all([
    collect(model.generate(PROMPT, GREEDY)),
    model.logits(ids),
    collect(model.generate(PROMPT, GREEDY)),
  ]);
  expect([first.ids, second.ids]).toEqual([greedy, greedy]);
});

test('a signal stops its own call alone', async () => {
  const model = await withoutText();
  const controller = new AbortController();
  const { signal } = controller;
  const generation = model.generate(PROMPT, { signal });
  await generation.next();
  const onProgress = () => controller.abort(new Error('enough'));
  await expect(model.perplexity(ids, { context: 100, signal, onProgress })).rejects.toThrow('enough');
  await expect(generation.next()).rejects.toThrow('enough');
  await expect(loadModel(modelPath('llama3'), { signal })).rejects.toThrow('enough');
  expect((await collect(model.generate(PROMPT, GREEDY))).ids).toEqual(greedy);
});

test('dispose rejects the calls that are under way, and later ones', async () => {
  const model = await withoutText();
  const generation = model.generate(PROMPT);
  await generation.next();
  const waiting = [model.logits(ids), generation.next(), model.perplexity(ids)];
  model.dispose();
  await Promise.all(waiting.map((call) => expect(call).rejects.toThrow('the model has been disposed')));
  expect(() => model.generate(PROMPT)).toThrow('the model has been disposed');
});

test('perplexity pools whole windows, and puts the start token at the front of each', async () => {
  const model = await open(modelPath('llama3'));
  const text = [1, ...ids.slice(1, 250)];
  const losses = [];
  for (const first of [0, 100]) {
    const window = [1, ...text.slice(first + 1, first + 100)];
    const logits = await model.logits(window);
    for (let position = 50; position < 99; position++) {
      const row = logits.subarray(position * 340, (position + 1) * 340);
      losses.push(Math.log(row.reduce((sum, logit) => sum + Math.exp(logit), 0)) - row[window[position + 1]]);
    }
  }
  const mean = losses.reduce((a, b) => a + b) / 98;
  const deviation = Math.sqrt(losses.reduce((sum, loss) => sum + (loss - mean) ** 2, 0) / 97);
  const seen = [];
  const result = await model.perplexity(text, { context: 100, onProgress: (progress) => seen.push(progress) });
  expect(result).toMatchObject({ context: 100, windows: 2, scoredTokens: 98 });
  expect(Math.log(result.perplexity)).toBeCloseTo(mean, 5);
  expect(result.standardError / result.perplexity).toBeCloseTo(deviation / Math.sqrt(98), 5);
  expect(seen).toMatchObject([{ windows: 1 }, { ...result, totalWindows: 2 }]);
});

test.each([
  [(model) => model.logits([0, 340]), RangeError, 'token 1 of prompt must be a whole number from 0 to 339, got 340'],
  [(model) => model.logits([-1]), RangeError, 'token 0 of prompt'],
  [(model) => model.logits([1.5]), RangeError, 'token 0 of prompt'],
  [(model) => model.logits(Array(2)), TypeError, 'token 0 of prompt'],
  [(model) => model.logits([]), RangeError, 'from 1 to 640 tokens'],
  [(model) => model.logits(Array(641).fill(0)), RangeError, "(the model's max_position_embeddings), got 641"],
  [(model) => model.logits(new Float32Array(1)), TypeError, 'text or an array of token ids, got Float32Array'],
  [(model) => model.logits('text'), TypeError, 'loaded with tokenizer: false'],
  [(model) => model.generate([1], { maxTokens: 0 }), RangeError, 'maxTokens'],
  [(model) => model.generate([1], { temperature: -1 }), RangeError, 'temperature'],
  [(model) => model.generate([1], { topP: 0 }), RangeError, 'topP'],
  [(model) => model.generate([1], { top_p: 1 }), TypeError, 'unknown key "top_p"'],
  [(model) => model.perplexity([1, 2]), RangeError, 'at least 3 tokens, got 2'],
  [(model) => model.perplexity(ids, { context: 641 }), RangeError, 'context must be a whole number from 3 to 640'],
  [() => loadModel(modelPath('llama3'), { backend: 'webgpu' }), TypeError, 'backend must be one of native, wasm'],
  [() => loadModel(modelPath('llama3'), { layer: 0 }), TypeError, 'unknown key "layer"'],
])('a wrong argument is named: %s', async (call, type, message) => {
  const model = await withoutText();
  const error = await (async () => call(model))().catch((thrown) => thrown);
  expect(error).toBeInstanceOf(type);
  expect(error.message).toContain(message);
});
