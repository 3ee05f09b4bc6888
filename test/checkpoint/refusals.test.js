// What would otherwise be a silent wrong answer.

import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { inspectCheckpoint, loadFFN } from '../../dist/index.js';
import {
  expectRefusal,
  expectSameAs,
  fixture,
  folderWith,
  gguf,
  safetensors,
  withConfig,
  withTensors,
  zeros,
} from './files.js';

const mlp = 'model.layers.0.mlp.';

const ggufLayer = (metadata, changes) =>
  gguf(metadata, {
    'blk.0.ffn_gate.weight': zeros(1, 256),
    'blk.0.ffn_up.weight': zeros(1, 256),
    'blk.0.ffn_down.weight': zeros(256, 1),
    ...changes,
  });

describe('settings', () => {
  test.each([
    ['qwen2', { model_type: 'novel' }, /architecture 'novel'.*Pass `variant`/],
    ['qwen2', { model_type: 'gemma3n_text' }, /architecture 'gemma3n_text'/],
    ['qwen2', { hidden_act: 'relu2' }, /activation 'relu2'.*`variant`/],
    ['qwen2', { hidden_act: 'constructor' }, /activation 'constructor'/],
    ['qwen2', { hidden_act: 3 }, /hidden_act must be a string, got 3/],
    ['qwen2', { swiglu_limits: [4] }, /'swiglu_limits' to \[4\].*`limit`/],
    ['qwen2', { mlp_multipliers: [0.5, 2] }, /'mlp_multipliers'/],
    ['qwen2', { mlp_bias: true }, /mlp_bias to true.*no bias/],
    ['qwen2', { quantization_config: { quant_method: 'gptq' } }, /scheme 'gptq'/],
    ['qwen2', { quantization: { bits: 4, group_size: 64 } }, /scheme {"bits":4/],
    ['fp8-rows', { quantization_config: { quant_method: 'compressed-tensors', format: 'pack-quantized' } }, /scheme/],
    ['fp8-tiles', { quantization_config: { quant_method: 'fp8', weight_block_size: [128, 128] } }, /do not cover/],
    ['mixtral', { norm_topk_prob: false }, /norm_topk_prob to false/],
    ['mixtral', { num_experts_per_tok: 5 }, /num_experts_per_tok must be from 1 to 4, got 5/],
    ['olmoe', { scoring_func: 'sigmoid' }, /scoring_func to 'sigmoid'/],
    ['olmoe', { routed_scaling_factor: 2 }, /routed_scaling_factor to 2/],
    ['olmoe', { model_type: 'novel' }, /architecture 'novel'.*createMoE/],
  ])('%s with %j', (name, settings, message) => expectRefusal(withConfig(name, settings), {}, message));

  test.each([
    [{ n_group: 5 }, /12 experts cannot be chosen from 2 of 5 groups/],
    [{ topk_method: 'group_limited_greedy' }, /topk_method/],
  ])('deepseek_v3 with %j', (config, message) => expectRefusal(fixture('deepseek_v3'), { layer: 1, config }, message));

  test('settings that are switched off, or belong to attention, pass', () =>
    expectSameAs('qwen2', withConfig('qwen2', { swiglu_limit: null, swiglu_limits: [0], attention_clamp: 8 })));

  test('`variant` answers a setting about the gate', () =>
    expectSameAs('qwen2', withConfig('qwen2', { hidden_act: 'novel', swiglu_limit: 4 }), { variant: 'swiglu' }));

  test("Llama's names alone do not give the gate", () =>
    expectRefusal(readFileSync(fixture('gemma', 'model.safetensors')), {}, /no config.json.*Pass `variant`/));

  test("`variant` does not give an unknown model's routing or split", async () => {
    const variant = 'swiglu';
    await expectRefusal(withConfig('olmoe', { model_type: 'novel' }), { variant }, /createMoE/);
    await expectRefusal(withConfig('phi3', { model_type: 'novel' }), { variant }, /tensors: { gateUp: .*split }/);
  });

  test.each([
    [{ 'general.architecture': 'gemma3n' }, /architecture 'gemma3n'/],
    [{}, /no general.architecture/],
    [{ 'general.architecture': 'llama', 'llama.swiglu_clamp_exp': 4 }, /'swiglu_clamp_exp' to 4/],
  ])('GGUF with %j', (metadata, message) => expectRefusal(ggufLayer(metadata), {}, message));

  test('an unknown GGUF router', () =>
    expectRefusal(fixture('olmoe.gguf'), { config: { expert_gating_func: 4 } }, /expert_gating_func 4/));
});

describe("the caller's `config`", () => {
  const configOf = (name) => JSON.parse(readFileSync(fixture(name, 'config.json'), 'utf8'));

  test.each([
    ['mixtral.gguf', { num_experts_per_tok: 1 }],
    ['mixtral', { expert_used_count: 1 }],
    ['llama.gguf', { expert_used_count: 1 }],
    ['gemma3', { hidden_act: 'silu' }],
    ['t5-gated', { feed_forward_proj: 'gated-silu' }, 'encoder.block.0'],
    ['gpt_oss', { experts_per_token: 1 }],
    ['llama', { hiden_act: 'gelu' }],
  ])('is refused where %s would ignore %j', (name, config, layer = 0) =>
    expectRefusal(fixture(name), { layer, config }, `config sets '${Object.keys(config)}', which would have no effect`),
  );

  test('is checked for bytes too, unless it is a whole config.json', async () => {
    const bytesOf = (name) => readFileSync(fixture(name, 'model.safetensors'));
    await expectRefusal(bytesOf('gemma2'), { config: { model_type: 'gemma2', hidden_act: 'silu' } }, /'hidden_act'/);
    await expectSameAs('gemma3', new Blob([bytesOf('gemma3')]), { config: configOf('gemma3') });
  });

  test('may repeat the file, or switch a setting off', async () => {
    await expectSameAs('gemma3', fixture('gemma3'), { config: configOf('gemma3') });
    for (const swiglu_limit of [null, 0])
      await expectSameAs('qwen2', withConfig('qwen2', { swiglu_limit: 4 }), { config: { swiglu_limit } });
  });

  test("may give a mixture's settings to the dense layer beside it", () =>
    expectSameAs('deepseek_v3', fixture('deepseek_v3'), { layer: 0, config: { num_experts_per_tok: 1 } }));
});

describe('sizes', () => {
  test.each([
    ['qwen2', 'hidden_size', 64],
    ['qwen2', 'intermediate_size', 80],
    ['mixtral', 'num_local_experts', 8],
    ['olmoe', 'intermediate_size', 16],
    ['qwen3_moe', 'num_experts', 64],
    ['qwen2_moe', 'moe_intermediate_size', 16],
    ['qwen2_moe', 'shared_expert_intermediate_size', 24],
    ['dinov2', 'use_swiglu_ffn', false],
  ])('%s with %s of %j is refused, until that is unset', async (name, key, value) => {
    const folder = withConfig(name, { [key]: value });
    await expectRefusal(folder, { layer: 0 }, `sets ${key} to ${value}, but the tensors`);
    await expectSameAs(name, folder, { layer: 0, config: { [key]: null } });
  });

  test("a GGUF file's are compared too", () =>
    expectRefusal(ggufLayer({ 'general.architecture': 'llama', 'llama.embedding_length': 512 }), {}, /512.*give 256/));

  test("those outside a multimodal config's text_config are not the language model's", () =>
    expectSameAs('gemma3', withConfig('gemma3', { hidden_size: 7, text_config: { model_type: 'gemma3_text' } })));
});

test.each([
  ['phi3', { model_type: 'novel' }],
  ['qwen2', { mlp_bias: true }],
  ['qwen2', { hidden_size: 64 }],
  ['qwen2', { hiden_act: 'gelu' }],
])("inspecting %s with %j gives the loader's reason", async (name, config) => {
  const { message } = await expectRefusal(fixture(name), { config }, /./);
  expect((await inspectCheckpoint(fixture(name), { config })).layers[0].problem).toBe(message);
});

describe('tensors', () => {
  test.each([
    ['qwen2', { [`${mlp}norm.weight`]: zeros(40) }, /also holds .*mlp.norm.weight.*`ignore`/],
    ['qwen2', { [`${mlp}up_proj.lora_A.weight`]: zeros(2, 32) }, /lora_A/],
    ['qwen2', { [`${mlp}up_proj.weight_scale`]: zeros(1) }, /weight_scale/],
    ['qwen2', { [`${mlp}gate_proj.weight`]: undefined }, /no tensor '.*gate_proj.weight'/],
    [
      'qwen2',
      { [`${mlp}up_proj.weight`]: zeros(32, 40) },
      /up_proj.weight' must have shape \[40, 32\].*got \[32, 40\]/,
    ],
    ['qwen2', { [`${mlp}up_proj.weight`]: zeros(0, 32) }, /must have shape/],
    ['qwen2', { [`${mlp}up_proj.bias`]: zeros(32) }, /bias' must have shape \[40\], got \[32\]/],
    ['qwen2', { [`${mlp}up_proj.weight`]: { ...zeros(40, 32), dtype: 'I32' } }, /type 'I32'/],
    ['qwen2', { [`${mlp}up_proj.weight`]: { ...zeros(40, 8), shape: [40, 32], dtype: 'F8_E5M2' } }, /type 'F8_E5M2'/],
    ['fp8-tiles', { [`${mlp}up_proj.weight_scale_inv`]: undefined }, /no tensor .*weight_scale_inv/],
    ['olmoe', { [`${mlp}experts.4.up_proj.weight`]: undefined }, /no tensor .*experts.4.up_proj/],
    ['olmoe', { [`${mlp}gate.weight`]: zeros(4, 32) }, /also holds .*experts.4/],
    ['olmoe', { [`${mlp}gate.e_score_correction_bias`]: zeros(5) }, /also holds .*e_score_correction_bias/],
    ['olmoe-stacked', { [`${mlp}gate.weight`]: zeros(4, 32) }, /\[4 experts/],
    ['qwen2_moe', { [`${mlp}shared_expert_gate.weight`]: undefined }, /no tensor .*shared_expert_gate/],
  ])('%s, case %#', (name, changes, message) => expectRefusal(withTensors(name, changes), {}, message));

  test("DeepSeek's router needs its bias", () => {
    const folder = withTensors('deepseek_v3', { 'model.layers.1.mlp.gate.e_score_correction_bias': undefined });
    return expectRefusal(folder, { layer: 1 }, /lacks .*e_score_correction_bias/);
  });

  test('an inner norm is refused when the parts are named too, until it is ignored', async () => {
    const folder = withTensors('qwen2', { [`${mlp}norm.weight`]: zeros(40) });
    const tensors = { gate: `${mlp}gate_proj`, up: `${mlp}up_proj`, down: `${mlp}down_proj` };
    await expectRefusal(folder, { tensors, variant: 'swiglu' }, /mlp.norm.weight/);
    await expectRefusal(fixture('qwen2'), { tensors }, /`tensors` needs `variant`/);
    await expectSameAs('qwen2', folder, { ignore: [`${mlp}norm.weight`] });
  });

  test('a GGUF type that we do not run is listed, and refused by name', async () => {
    const up = { type: 17, shape: [1, 256], bytes: Buffer.alloc(74) };
    const file = ggufLayer({ 'general.architecture': 'llama' }, { 'blk.0.ffn_up.weight': up });
    expect((await inspectCheckpoint(file)).layers[0].types).toEqual(['f32', 'iq2_xs']);
    await expectRefusal(file, {}, /'blk.0.ffn_up.weight' has type 'IQ2_XS'/);
  });

  test('a norm inside a GGUF block is refused, and the one before it is not', async () => {
    const metadata = { 'general.architecture': 'llama' };
    await expectRefusal(ggufLayer(metadata, { 'blk.0.ffn_sub_norm.weight': zeros(1) }), {}, /ffn_sub_norm/);
    expect((await loadFFN(ggufLayer(metadata, { 'blk.0.ffn_norm.weight': zeros(256) }))).dModel).toBe(256);
  });

  test('a file with no known layer lists what it has', () =>
    expectRefusal(safetensors({ 'h.0.mlp.c_fc.weight': zeros(1, 1) }), {}, /Pass `tensors`.*'h.0.mlp.c_fc.weight'/));

  test("one of Meta's slices is not a layer", () => {
    const slice = readFileSync(fixture('meta', 'consolidated.safetensors'));
    const folder = folderWith({ 'consolidated.00.safetensors': slice, 'consolidated.01.safetensors': slice });
    return expectRefusal(`${folder}/consolidated.00.safetensors`, {}, /only a slice/);
  });

  test('text from a file reaches a message without its control characters', async () => {
    const folder = withTensors('qwen2', { [`${mlp}\x1b[2J\u202e\n${'x'.repeat(900)}`]: zeros(1) });
    const { message } = await expectRefusal(folder, {}, /\\u\{1b\}\[2J/);
    expect(message).toMatch(/^[ -~…]{1,500}$/);
  });
});

describe('arguments', () => {
  test('may be changed once the call has returned', async () => {
    const options = { layer: 1, config: { hidden_act: 'relu' }, ignore: [] };
    const loading = loadFFN(fixture('llama'), options);
    options.layer = 99;
    options.variant = 'glu';
    options.config.hidden_act = 'gelu';
    options.ignore.push('model.layers.1.mlp.up_proj.weight');
    expect((await loading).variant).toBe('reglu');
  });

  const down = 'down';
  test.each([
    [{ layers: 0 }, TypeError, /layers/],
    [{ layer: -1 }, RangeError, /layer must be/],
    [{ layer: 0.5 }, RangeError, /layer must be/],
    [{ layer: null }, TypeError, /layer must be/],
    [{ signal: {} }, TypeError, /signal must be/],
    [{ onProgress: true }, TypeError, /onProgress must be/],
    [{ config: 'config.json' }, TypeError, /config must be/],
    [{ ignore: 'norm' }, TypeError, /ignore must be/],
    [{ variant: 'relu' }, TypeError, /variant must be a gated one/],
    [{ limit: 7 }, TypeError, /limit/],
    [{ tensors: { down } }, TypeError, /tensors.up must be/],
    [{ tensors: { gateUp: 'a', down } }, TypeError, /tensors.split must be/],
    [{ tensors: { gateUp: 'a', up: 'b', down, split: 'gate-first' } }, TypeError, /beside gateUp/],
    [{ tensors: { up: 'a', down }, layer: 0 }, TypeError, /layer must be left out/],
  ])('%j', async (options, kind, message) => {
    const loading = loadFFN(fixture('qwen2'), options);
    await expect(loading).rejects.toThrow(kind);
    await expect(loading).rejects.toThrow(message);
  });

  test.each([[undefined], [''], [7], [new Float32Array(8)], ['s3://bucket/model'], ['hf:name'], ['hf:a/b/../c']])(
    'source %j',
    (source) => expect(loadFFN(source)).rejects.toThrow(/^source must/),
  );
});
