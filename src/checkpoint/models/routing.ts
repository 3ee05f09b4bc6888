/** From what a config says to the way that experts are chosen. */

import type { Routing } from '../../math/routing.js';
import type { Format } from '../containers/open.js';
import { CheckpointError, quote } from '../error.js';
import type { Settings } from './settings.js';

interface Choices {
  readonly topK?: number;
  readonly scoring: string;
  readonly renormalize: boolean;
  readonly scale: number;
  readonly groups: number;
  readonly keptGroups: number;
  readonly method: string;
}

/** A family's defaults, and those of them that its reference code lets a config change, besides `topK`. */
export interface RoutingRule extends Partial<Choices> {
  readonly settable?: readonly (keyof Choices)[];
}

const USUAL: Choices = { scoring: 'softmax', renormalize: false, scale: 1, groups: 1, keptGroups: 1, method: 'greedy' };

/** Settings of routers that we do not have. */
const OTHER_ROUTING = /^(router_logit_softcapping|expert_group_scale|experts_per_group|moe_latent_size)$/;

/** By `expert_gating_func`. The third is a softmax over the chosen logits, which equals renormalising. */
const GGUF_SCORING: readonly Partial<Choices>[] = [
  {},
  { scoring: 'softmax' },
  { scoring: 'sigmoid' },
  { scoring: 'softmax', renormalize: true },
];

const CONFIG_KEYS: Readonly<Record<keyof Choices, [key: string, kind: 'count' | 'string' | 'flag' | 'positive']>> = {
  topK: ['num_experts_per_tok', 'count'],
  scoring: ['scoring_func', 'string'],
  renormalize: ['norm_topk_prob', 'flag'],
  scale: ['routed_scaling_factor', 'positive'],
  groups: ['n_group', 'count'],
  keptGroups: ['topk_group', 'count'],
  method: ['topk_method', 'string'],
};

function fromConfig(settings: Settings, { settable = [], ...defaults }: RoutingRule): Choices {
  const choices: Record<string, unknown> = { ...USUAL, ...defaults };
  choices.topK = settings.count(CONFIG_KEYS.topK[0]) ?? settings.count('experts_per_token') ?? choices.topK;
  for (const [choice, [key, kind]] of Object.entries(CONFIG_KEYS)) {
    const value = settings[kind](key) ?? choices[choice];
    if (value !== choices[choice] && choice !== 'topK' && !settable.includes(choice as keyof Choices)) {
      throw new CheckpointError(
        `the config sets ${key} to ${quote(value)}, but this architecture routes with ${quote(choices[choice])}. ` +
          `To run it as the architecture does, pass config: { ${key}: null }; otherwise use createMoE.`,
      );
    }
    choices[choice] = value;
  }
  return choices as unknown as Choices;
}

/** In GGUF a zero means that a number is not set. */
function fromGguf(settings: Settings, rule: RoutingRule): Choices {
  const defaults = { ...USUAL, ...rule };
  const gating = settings.count('expert_gating_func') ?? 0;
  if (!GGUF_SCORING[gating]) throw new CheckpointError(`expert_gating_func ${gating} is not a router that we have`);
  return {
    ...defaults,
    topK: settings.count('expert_used_count'),
    renormalize: GGUF_SCORING[gating].renormalize ?? settings.flag('expert_weights_norm') ?? defaults.renormalize,
    scale: (settings.get('expert_weights_scale') ? settings.positive('expert_weights_scale') : undefined) ?? 1,
    groups: settings.count('expert_group_count') || 1,
    keptGroups: settings.count('expert_group_used_count') || 1,
    ...GGUF_SCORING[gating],
  };
}

export function readChoices(settings: Settings, format: Format, rule: RoutingRule): Choices {
  return (format === 'gguf' ? fromGguf : fromConfig)(settings, rule);
}

export function findRouting(settings: Settings, format: Format, rule: RoutingRule, experts: number): Routing {
  const { topK, scoring, renormalize, scale, groups, keptGroups } = readChoices(settings, format, rule);
  const [key, value] = settings.unread(OTHER_ROUTING) ?? [];
  if (key) {
    throw new CheckpointError(
      `we have no router with ${key} ${quote(value)}. To leave it out, pass config: { ${key}: null }.`,
    );
  }
  const grouped = groups > 1 && keptGroups !== groups;
  // A group is scored by its two best experts.
  if (grouped && (experts % groups !== 0 || experts < 2 * groups || keptGroups < 1 || keptGroups > groups)) {
    throw new CheckpointError(`${experts} experts cannot be chosen from ${keptGroups} of ${groups} groups`);
  }
  const candidates = grouped ? (experts / groups) * keptGroups : experts;
  if (!topK || topK > candidates) {
    const topKey = format === 'gguf' ? 'expert_used_count' : CONFIG_KEYS.topK[0];
    throw new CheckpointError(
      `${topKey} must be from 1 to ${candidates}, got ${quote(topK)}. Pass config: { ${topKey}: … }.`,
    );
  }
  const routing = { topK, scoring: scoring as Routing['scoring'], renormalize, scale };
  return grouped ? { ...routing, groups: { count: groups, keep: keptGroups } } : routing;
}
