// What the decoder accepts from a checkpoint, and what it refuses by name.

import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { deinterleaved } from '../../dist/model/checkpoint/interleaved.js';
import { CheckpointError, loadModel } from '../../dist/model/index.js';
import { copyOf, editJson, fixture, withTensors, zeros } from '../checkpoint/files.js';
import { parseGguf, writeGguf } from '../fuzz/gguf.js';
import { asCheckpoint, expectLogitsOf, modelPath, open, withSettings } from './fixtures.js';

const NO_TEXT = { tokenizer: false };

async function expectRefusal(source, options, message) {
  const onProgress = () => expect.unreachable('weights were read before the refusal');
  const error = await loadModel(source, { ...options, onProgress }).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(CheckpointError);
  expect(error.message).toContain(message);
}

test.each([
  [{ rope_parameters: { rope_type: 'yarn', factor: 4 } }, "'rope_parameters.rope_type' to 'yarn'"],
  [{ rope_scaling: { type: 'linear', factor: 2 } }, 'rope_scaling must agree'],
  [{ rope_parameters: null, rope_scaling: { type: 'dynamic', factor: 2 } }, "'rope_scaling.rope_type' to 'dynamic'"],
  [{ rope_parameters: { mrope_section: [1, 1] } }, 'rope_parameters.mrope_section'],
  [{ rope_parameters: { rope_type: 'llama3', factor: 8 } }, 'lacks the setting low_freq_factor'],
  [{ rope_theta: 123 }, 'rope_theta must agree'],
  [{ partial_rotary_factor: 0.5 }, 'partial_rotary_factor'],
  [{ rope_interleaved: true }, 'rope_interleaved'],
  [{ attn_logit_softcapping: 50 }, 'attn_logit_softcapping'],
  [{ logits_scaling: 8 }, 'logits_scaling'],
  [{ clip_qkv: 8 }, 'clip_qkv'],
  [{ is_causal: false }, 'is_causal'],
  [{ layer_types: ['linear_attention'] }, 'layer_types'],
  [{ model_type: 'gemma' }, "the architecture 'gemma'"],
  [{ model_type: 'constructor' }, "the architecture 'constructor'"],
  [{ layer_types: [{ toString: 1 }] }, 'layer_types'],
  [{ rms_norm_eps: 1e39 }, 'within the range of float32'],
  [{ hidden_act: 'xielu' }, 'xielu'],
  [{ attention_bias: true }, 'has no bias'],
  [{ num_key_value_heads: 3 }, 'must divide the 4 heads'],
  [{ num_key_value_heads: 2 }, "k_proj.weight' must have shape [32, 24]"],
  [{ num_hidden_layers: 1e9 }, 'num_hidden_layers must be from 1 to 1024'],
  [{ num_hidden_layers: 3 }, "lacks 'model.layers.2.self_attn.q_proj.weight'"],
  [{ num_hidden_layers: 1 }, "also holds 'model.layers.1."],
  [{ tie_word_embeddings: false }, "lacks 'lm_head.weight'"],
])('the setting %j is refused', (settings, message) => expectRefusal(withSettings('llama3', settings), {}, message));

test.each([
  [{ 'rope.scaling.type': 'yarn' }, "'rope.scaling.type' to 'yarn'"],
  [{ 'rope.dimension_count': 8 }, 'rope.dimension_count'],
  [{ 'attention.causal': false }, 'attention.causal'],
  [{ tensor_data_layout: 'jploski' }, "'tensor_data_layout' to 'jploski'"],
  [{ rope_theta: 5 }, 'would have no effect'],
])('the GGUF setting %j is refused', (config, message) => expectRefusal(modelPath('llama3.gguf'), { config }, message));

test('a tensor with no place is refused, and so is a checkpoint of layers alone', async () => {
  const extra = withTensors(asCheckpoint('llama3'), { 'model.layers.0.self_attn.q_norm.weight': zeros(16) });
  await expectRefusal(extra, {}, "also holds 'model.layers.0.self_attn.q_norm.weight'");
  await expectRefusal(fixture('llama.gguf'), {}, 'lacks');
});

test("a second block of a layer's number, or none, is a fault of the file", async () => {
  const twice = withTensors(asCheckpoint('llama3'), { 'other.layers.0.mlp.up_proj.weight': zeros(1) });
  await expectRefusal(twice, {}, "also holds 'other.layers.0.mlp.up_proj.weight'");
  const lost = ['gate', 'up', 'down'].map((part) => [`model.layers.1.mlp.${part}_proj.weight`, undefined]);
  const none = withTensors(asCheckpoint('llama3'), Object.fromEntries(lost));
  await expectRefusal(none, {}, "one feed-forward block under 'model.layers.1.', got 0");
});

test('a missing or broken tokenizer is refused', async () => {
  await expectRefusal(modelPath('mistral'), {}, 'no tokenizer.json');
  await expectRefusal(modelPath('mistral.gguf'), {}, "tokenizer.ggml.model must be llama or gpt2, got 'none'");
  const folder = copyOf(asCheckpoint('llama3'));
  editJson(join(folder, 'tokenizer.json'), (json) => ({ ...json, model: { ...json.model, merges: [['t', 'lost']] } }));
  await expectRefusal(folder, {}, 'the merge ["t","lost"] is of tokens that it lacks');
  writeFileSync(join(folder, 'tokenizer.json'), '{}');
  await expectRefusal(folder, {}, 'cannot be used');
  const renamed = readFileSync(modelPath('llama3.gguf'), 'latin1').replace('llama-bpe', 'llama-new');
  await expectRefusal(Buffer.from(renamed, 'latin1'), {}, "got 'llama-new'");
});

test.each([0, -1, undefined])('a tokenizer that cuts text into pieces of length %s is refused', async (length) => {
  const folder = copyOf(asCheckpoint('llama3'));
  editJson(join(folder, 'tokenizer.json'), (json) => ({
    ...json,
    pre_tokenizer: { type: 'Sequence', pretokenizers: [json.pre_tokenizer, { type: 'FixedLength', length }] },
  }));
  await expectRefusal(folder, {}, 'length of a FixedLength pre-tokenizer must be a positive integer');
});

test('configs of transformers 4, harmless settings and stored frequencies give the same model', async () => {
  const { rope_theta, ...rope_scaling } = JSON.parse(readFileSync(modelPath('llama3/config.json'))).rope_parameters;
  const older = {
    rope_parameters: undefined,
    rope_theta,
    rope_scaling,
    attention_dropout: 0.1,
    rope_interleaved: false,
  };
  await expectLogitsOf('llama3', await open(withSettings('llama3', older)));
  const folder = withTensors(asCheckpoint('llama3'), { 'model.layers.0.self_attn.rotary_emb.inv_freq': zeros(8) });
  rmSync(join(folder, 'generation_config.json'));
  await expectLogitsOf('llama3', await open(folder));
});

test("Qwen 2's queries, keys and values have biases whatever attention_bias says, and Qwen 3's follow it", async () => {
  await expectLogitsOf('qwen2', await open(withSettings('qwen2', { attention_bias: false }), NO_TEXT));
  const unbiased = withTensors(asCheckpoint('qwen2'), { 'model.layers.0.self_attn.k_proj.bias': undefined });
  await expectRefusal(unbiased, { config: { attention_bias: false } }, "k_proj.weight' has no bias");
  await expectRefusal(withSettings('qwen3', { attention_bias: true }), {}, "q_proj.weight' has no bias");
});

test("GGUF's older key for linear scaling gives the same model", async () => {
  const file = parseGguf(readFileSync(modelPath('llama-linear.gguf')));
  const settings = file.settings
    .filter(({ key }) => key !== 'llama.rope.scaling.type')
    .map((setting) => ({ ...setting, key: setting.key.replace('scaling.factor', 'scale_linear') }));
  await expectLogitsOf('llama-linear', await open(writeGguf({ ...file, settings }), NO_TEXT));
});

test('a setting that is refused can be switched off', async () => {
  await expectLogitsOf(
    'llama3',
    await open(withSettings('llama3', { layer_norm_eps: 1 }), { config: { layer_norm_eps: null } }),
  );
});

test('a sliding window ends the context, where the family heeds it', async () => {
  const mistral = await open(modelPath('mistral'), NO_TEXT);
  await expect(mistral.logits(Array(621).fill(0))).rejects.toThrow("620 tokens (the model's sliding_window)");
  const contextOf = async (settings) => (await open(withSettings('qwen2', settings))).contextLength;
  expect(await contextOf({ sliding_window: 100 })).toBe(640);
  expect(await contextOf({ sliding_window: 100, use_sliding_window: true })).toBe(100);
});

test('a load reports its progress up to the whole', async () => {
  const seen = [];
  await open(modelPath('llama.gguf'), { onProgress: (progress) => seen.push(progress) });
  expect(seen[0].loaded).toBe(0);
  expect(seen.at(-1).loaded).toBe(seen[0].total);
});

test('interleaved rows are put back in a band that starts and ends inside heads', async () => {
  const stored = Float32Array.of(0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11);
  const read = (first, count, into) => into.set(new Uint8Array(stored.buffer, 4 * first, 4 * count));
  const band = new Float32Array(6);
  await deinterleaved({ weight: { type: 'f32', rows: 12, columns: 1, read } }, 6).weight.read(
    2,
    6,
    new Uint8Array(band.buffer),
  );
  expect([...band]).toEqual([2, 3, 4, 5, 6, 7]);
});
