/** Every model family that we know. A new one is a row here. */

import type { Format } from '../containers/open.js';
import { alwaysSilu, dinov2, type GateRule, gemma1, gptOss, namedBy, olmo, t5 } from './activations.js';
import { experts, extras, ggufExperts, type Layout, layouts } from './layouts.js';
import type { RoutingRule } from './routing.js';
import { type SizeKeys, sizes } from './sizes.js';

export interface Family {
  /** `model_type` in a config.json, or `general.architecture` in a GGUF file. */
  readonly architectures: readonly string[];
  /** A block takes the first that it has all the matrices of. */
  readonly layouts: readonly Layout[];
  readonly sizes?: SizeKeys;
  readonly gate: GateRule;
  readonly routing?: RoutingRule;
}

const row = (architectures: string, keys: SizeKeys, own: Layout[], gate: GateRule, routing?: RoutingRule): Family => ({
  architectures: architectures.split(' '),
  layouts: own,
  sizes: keys,
  gate,
  routing,
});

const silu = namedBy('hidden_act', 'silu');
const tanhGelu = namedBy('hidden_activation', 'gelu_pytorch_tanh');
const erfGelu = namedBy('hidden_activation', 'gelu');

const { llama, gguf } = layouts;

// biome-ignore format: a table
export const families: Readonly<Record<Format, readonly Family[]>> = {
  safetensors: [
    row('llama mistral ministral ministral3', sizes.usual, [llama, layouts.meta], silu),
    row('qwen2 qwen3 olmo2 olmo3 smollm3', sizes.usual, [llama], silu),
    row('olmo hf_olmo', sizes.usual, [llama, layouts.olmo], olmo),
    row('gemma', sizes.usual, [llama], gemma1),
    row('gemma2 gemma3 gemma3_text', sizes.usual, [llama], tanhGelu),
    row('t5 mt5 umt5', sizes.t5, [layouts.t5, layouts.t5Plain], t5),
    row('phi3 glm glm4', sizes.usual, [layouts.phi3], silu),
    row('chatglm', sizes.chatglm, [layouts.chatglm], alwaysSilu),
    row('modernbert', sizes.usual, [layouts.modernBert], erfGelu),
    row('dinov2 dinov2_with_registers', sizes.dinov2, [layouts.dinov2, layouts.dinov2Split, layouts.dinov2Plain], dinov2),
    row('mixtral', sizes.mixture, [layouts.mixtral, ...experts()], silu, { topK: 2, renormalize: true }),
    row('qwen2_moe', sizes.qwen, [...experts(extras.qwen), llama], silu, { topK: 4, settable: ['renormalize'] }),
    row('qwen3_moe', sizes.qwen, [...experts(), llama], silu, { topK: 8, settable: ['renormalize'] }),
    row('olmoe', sizes.mixture, [...experts(), llama], silu, { topK: 8, settable: ['renormalize'] }),
    row('deepseek_v3', sizes.deepseek, [...experts(extras.deepseek), llama], silu, {
      topK: 8, scoring: 'sigmoid', method: 'noaux_tc', renormalize: true, scale: 2.5, groups: 8, keptGroups: 4,
      settable: ['renormalize', 'scale', 'groups', 'keptGroups'],
    }),
    row('gpt_oss', sizes.mixture, [layouts.gptOss], gptOss, { topK: 4, renormalize: true }),
  ],
  gguf: [
    row('llama mistral3', sizes.gguf, [...ggufExperts(), gguf], silu, { renormalize: true }),
    row('qwen2 qwen3 olmo olmo2 smollm3', sizes.gguf, [gguf], silu),
    row('gemma gemma2 gemma3 gemma-embedding', sizes.gguf, [gguf], tanhGelu),
    row('t5 t5encoder', sizes.gguf, [gguf, layouts.ggufPlain], t5),
    row('phi3 chatglm glm4', sizes.gguf, [layouts.ggufFused], silu),
    // The model was trained with erf, though llama.cpp runs it with tanh.
    row('modern-bert', sizes.gguf, [layouts.ggufFused], erfGelu),
    row('qwen2moe', sizes.gguf, [...ggufExperts(extras.ggufQwen), gguf], silu, {}),
    row('olmoe', sizes.gguf, ggufExperts(), silu, {}),
    row('qwen3moe', sizes.gguf, [...ggufExperts(), gguf], silu, { renormalize: true }),
    row('deepseek2', sizes.gguf, [...ggufExperts(extras.ggufDeepseek), gguf], silu, {}),
    row('gpt-oss', sizes.gguf, ggufExperts(), gptOss, { renormalize: true }),
  ],
};

/** Published without an architecture's name, but with tensor names that only they use. */
export const knownByNames: readonly Omit<Family, 'architectures'>[] = [
  { layouts: [layouts.meta, layouts.palm, layouts.dinov2, layouts.dinov2Original, layouts.yoloe], gate: alwaysSilu },
  { layouts: [layouts.openAi], sizes: sizes.mixture, gate: gptOss, routing: { renormalize: true } },
];
