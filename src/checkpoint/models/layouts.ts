/** How checkpoints name and arrange the tensors of a block. Names here follow the block's prefix. */

import type { Split, TensorNames } from '../../formats/origin.js';

export interface ProjectionNames extends TensorNames {
  /** The fused matrix starts with rows that belong to attention. */
  readonly afterAttention?: boolean;
  /** Matrices are [in, out], unless they are packed into blocks. */
  readonly transposed?: boolean;
}

export interface MixtureNames {
  readonly router: string;
  readonly selectionBias?: string;
  readonly shared?: ProjectionNames;
  readonly sharedGate?: string;
}

export interface Layout {
  /** Matches the prefix of every tensor inside the block. Its first group is the block's number. */
  readonly prefix: RegExp;
  /** In a mixture, `#` stands for an expert's number. Without it the experts are stacked in one tensor. */
  readonly names: ProjectionNames;
  readonly mixture?: MixtureNames;
  /** x + FFN(x). */
  readonly residual?: boolean;
  /** Then scaled to unit length. */
  readonly normalize?: boolean;
}

const separate = (gate: string, up: string, down: string): ProjectionNames => ({
  gate: `${gate}.weight`,
  up: `${up}.weight`,
  down: `${down}.weight`,
});
const plain = (up: string, down: string): ProjectionNames => ({ up: `${up}.weight`, down: `${down}.weight` });
const fused = (gateUp: string, down: string, split: Split = 'gate-first'): ProjectionNames => ({
  gateUp: `${gateUp}.weight`,
  down: `${down}.weight`,
  split,
});
const llamaNames = (under = ''): ProjectionNames =>
  separate(`${under}gate_proj`, `${under}up_proj`, `${under}down_proj`);
const ggufNames = (suffix = ''): ProjectionNames =>
  separate(`ffn_gate${suffix}`, `ffn_up${suffix}`, `ffn_down${suffix}`);

const MLP = /^(?:\w+\.)*layers\.(\d+)\.mlp\./;
const T5 = /^(?:\w+\.)*block\.(\d+)\.layer\.\d\.DenseReluDense\./;
const DINOV2 = /^(?:\w+\.)*encoder\.layer\.(\d+)\.mlp\./;
// In these the block has no module of its own, so the pattern looks ahead for its tensors. Pre-norms stay outside.
const GGUF = /^(?:enc\.|dec\.)?blk\.(\d+)\.(?=ffn_(?!norm\.)|exp_probs_b)/;
const OLMO = /^(?:\w+\.)*blocks\.(\d+)\.(?=ff_proj\.|ff_out\.)/;
const PALM = /^(?:\w+\.)*?(\d+)\.(?:fn\.)?(?=fused_attn_ff_proj\.|ff_out\.)/;
const OPENAI = /^block\.(\d+)\.mlp\.(?!norm\.)/;

const STACKED: ProjectionNames = { gateUp: 'experts.gate_up_proj', down: 'experts.down_proj', split: 'gate-first' };

/** Transformers saves experts one by one, or stacked as it holds them. */
export const experts = (mixture: Omit<MixtureNames, 'router'> = {}): Layout[] =>
  [llamaNames('experts.#.'), STACKED].map((names) => ({
    prefix: MLP,
    names,
    mixture: { router: 'gate.weight', ...mixture },
  }));

export const ggufExperts = (mixture: Omit<MixtureNames, 'router'> = {}): Layout[] =>
  [ggufNames('_exps'), fused('ffn_gate_up_exps', 'ffn_down_exps')].map((names) => ({
    prefix: GGUF,
    names,
    mixture: { router: 'ffn_gate_inp.weight', ...mixture },
  }));

export const extras = {
  qwen: { shared: llamaNames('shared_expert.'), sharedGate: 'shared_expert_gate.weight' },
  deepseek: { shared: llamaNames('shared_experts.'), selectionBias: 'gate.e_score_correction_bias' },
  ggufQwen: { shared: ggufNames('_shexp'), sharedGate: 'ffn_gate_inp_shexp.weight' },
  ggufDeepseek: { shared: ggufNames('_shexp'), selectionBias: 'exp_probs_b.bias' },
} satisfies Record<string, Omit<MixtureNames, 'router'>>;

export const layouts = {
  llama: { prefix: MLP, names: llamaNames() },
  meta: { prefix: /^layers\.(\d+)\.feed_forward\./, names: separate('w1', 'w3', 'w2') },
  phi3: { prefix: MLP, names: fused('gate_up_proj', 'down_proj') },
  chatglm: { prefix: /^(?:\w+\.)*encoder\.layers\.(\d+)\.mlp\./, names: fused('dense_h_to_4h', 'dense_4h_to_h') },
  modernBert: { prefix: MLP, names: fused('Wi', 'Wo') },
  t5: { prefix: T5, names: separate('wi_0', 'wi_1', 'wo') },
  t5Plain: { prefix: T5, names: plain('wi', 'wo') },
  olmo: { prefix: OLMO, names: fused('ff_proj', 'ff_out', 'gate-last') },
  palm: { prefix: PALM, names: { ...fused('fused_attn_ff_proj', 'ff_out.1', 'gate-last'), afterAttention: true } },
  dinov2: { prefix: DINOV2, names: fused('weights_in', 'weights_out') },
  dinov2Split: { prefix: DINOV2, names: llamaNames() },
  dinov2Plain: { prefix: DINOV2, names: plain('fc1', 'fc2') },
  dinov2Original: { prefix: /^(?:\w+\.)*blocks\.(\d+)\.mlp\./, names: fused('w12', 'w3') },
  yoloe: { prefix: /^(?:\w+\.)*?(?:(\d+)\.)?reprta\.m\./, names: fused('w12', 'w3'), residual: true, normalize: true },
  mixtral: {
    prefix: /^(?:\w+\.)*layers\.(\d+)\.block_sparse_moe\./,
    names: separate('experts.#.w1', 'experts.#.w3', 'experts.#.w2'),
    mixture: { router: 'gate.weight' },
  },
  gptOss: {
    prefix: MLP,
    names: { ...STACKED, split: 'interleaved', transposed: true },
    mixture: { router: 'router.weight' },
  },
  openAi: {
    prefix: OPENAI,
    names: { gateUp: 'mlp1_weight', down: 'mlp2_weight', split: 'interleaved' },
    mixture: { router: 'gate.weight' },
  },
  gguf: { prefix: GGUF, names: ggufNames() },
  ggufFused: { prefix: GGUF, names: fused('ffn_up', 'ffn_down') },
  ggufPlain: { prefix: GGUF, names: plain('ffn_up', 'ffn_down') },
} satisfies Record<string, Layout>;

/** The matrices that are named. */
export function matrixNames({ gate, up, gateUp, down }: TensorNames): string[] {
  return [gate, up, gateUp, down].filter((name) => name !== undefined);
}
