/** From what a config says to a gate. */

import { type Gate, variantNamed } from '../../math/gates.js';
import { CheckpointError, quote } from '../error.js';
import type { Settings } from './settings.js';

/** `gated` says whether the block has a gate matrix. */
export type GateRule = (settings: Settings, gated: boolean) => Gate;

const QUICK_GELU_BETA = 1.702;

/** Settings that other models use to choose or alter the gate. One that a family's rule leaves unread is refused. */
export const GATE_SETTING =
  /^(?!.*(attn|attention|vision|visual|audio))(.*(glu|clamp|activation_sparsity)|(mlp|ffn)_multipliers?$)/;

function gateNamed(name: string, gated: boolean): Gate {
  if (name === 'quick_gelu') return { ...gateNamed('silu', gated), beta: QUICK_GELU_BETA };
  const variant = variantNamed(name, gated);
  if (!variant) {
    throw new CheckpointError(
      `the model's activation ${quote(name)} is not one that we have. If a variant computes it, pass \`variant\`.`,
    );
  }
  return { variant };
}

/** The activation that a setting names, or the reference code's default. */
export const namedBy =
  (key: string, fallback: string): GateRule =>
  (settings, gated) =>
    gateNamed(settings.string(key) ?? fallback, gated);

export const alwaysSilu: GateRule = () => ({ variant: 'swiglu' });

/** Gemma 1's configs say 'gelu', but it was trained with the tanh form. */
export const gemma1: GateRule = (settings, gated) => {
  const name = settings.string('hidden_activation') ?? settings.string('hidden_act') ?? 'gelu';
  return gateNamed(name === 'gelu' ? 'gelu_new' : name, gated);
};

export const t5: GateRule = (settings, gated) => {
  const stated = settings.string('dense_act_fn');
  if (stated) return gateNamed(stated, gated);
  const kind = settings.string('feed_forward_proj') ?? (gated ? 'gated-gelu' : 'relu');
  return gateNamed(kind === 'gated-gelu' ? 'gelu_new' : kind.replace(/^gated-/, ''), gated);
};

/** The gated form takes no notice of `hidden_act`. */
export const dinov2: GateRule = (settings, gated) => {
  // Read, so that `GATE_SETTING` does not take it for one that was passed over. The tensors say the same.
  settings.flag('use_swiglu_ffn');
  return gateNamed(gated ? 'silu' : (settings.string('hidden_act') ?? 'gelu'), gated);
};

/** OLMo's own code and its port to transformers share a model type. */
export const olmo: GateRule = (settings, gated) =>
  gateNamed(settings.string('activation_type') ?? settings.string('hidden_act') ?? 'silu', gated);

export const gptOss: GateRule = (settings) => ({
  variant: 'swiglu-clamped',
  beta: settings.positive('swiglu_alpha') ?? 1.702,
  limit: settings.positive('swiglu_limit') ?? 7,
});
