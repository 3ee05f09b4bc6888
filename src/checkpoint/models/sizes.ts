/** The settings that a family's reference code builds its block from. Configs often carry others that it ignores. */
export interface SizeKeys {
  readonly dModel?: string;
  /** Of a dense layer. */
  readonly dHidden?: string;
  readonly expertHidden?: string;
  readonly sharedHidden?: string;
  readonly experts?: readonly string[];
  readonly gated?: string;
}

const usual = { dModel: 'hidden_size', dHidden: 'intermediate_size' };
const mixture = { ...usual, expertHidden: 'intermediate_size', experts: ['num_local_experts', 'num_experts'] };
const fineGrained = { ...mixture, expertHidden: 'moe_intermediate_size' };

export const sizes = {
  usual,
  t5: { dModel: 'd_model', dHidden: 'd_ff', gated: 'is_gated_act' },
  chatglm: { dModel: 'hidden_size', dHidden: 'ffn_hidden_size' },
  dinov2: { dModel: 'hidden_size', gated: 'use_swiglu_ffn' },
  mixture,
  qwen: { ...fineGrained, sharedHidden: 'shared_expert_intermediate_size' },
  deepseek: { ...fineGrained, experts: ['n_routed_experts'] },
  // Converters disagree on what `feed_forward_length` counts in fused blocks and mixtures.
  gguf: { dModel: 'embedding_length', experts: ['expert_count'] },
} satisfies Record<string, SizeKeys>;
