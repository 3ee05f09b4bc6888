/** Holds a block's tensors to the sizes that its config states, so that a slice of a layer is not taken for one. */

import { CheckpointError } from '../error.js';
import type { LayerPlan } from './plan.js';
import type { Settings } from './settings.js';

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

/** A multimodal config gives no sizes for the resamplers and heads beside its language model. */
const LANGUAGE_MODEL = /language_model|text_model|^(model\.)?layers\./;

export function checkSizes(
  settings: Settings,
  name: string,
  keys: SizeKeys,
  { projections, mixture }: LayerPlan,
): void {
  if (settings.multimodal && !LANGUAGE_MODEL.test(name)) return;
  const { dModel, dHidden, gated } = projections;
  const pairs: [key: string | undefined, found: number | boolean | undefined][] = [
    [keys.dModel, dModel],
    [keys.dHidden, mixture ? undefined : dHidden],
    [keys.expertHidden, mixture && dHidden],
    [keys.sharedHidden, mixture?.shared?.dHidden],
    [keys.gated, gated],
  ];
  for (const key of keys.experts ?? []) pairs.push([key, mixture?.experts.length]);
  for (const [key, found] of pairs) {
    const stated = key === undefined ? undefined : settings.own(key);
    // A list, with a size for each layer, is not something that the reference code reads.
    if (typeof stated !== typeof found || stated === found) continue;
    throw new CheckpointError(
      `the config sets ${key} to ${stated}, but the tensors of ${name} give ${found}. They may be a slice of the ` +
        `model, or belong to another config. To go by the tensors, pass config: { ${key}: null }.`,
    );
  }
}
