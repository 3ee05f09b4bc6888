/** Settles what function a block computes. Whatever would have to be guessed or left out is refused here. */

import type { Gate } from '../../math/gates.js';
import type { Routing } from '../../math/routing.js';
import type { Checkpoint } from '../containers/open.js';
import { CheckpointError, quote, quoteList } from '../error.js';
import { GATE_SETTING } from './activations.js';
import type { Block } from './block.js';
import type { LayerPlan, MixturePlan } from './plan.js';
import { findRouting, readChoices } from './routing.js';
import type { Settings } from './settings.js';
import type { SizeKeys } from './sizes.js';

function unknownModel({ label, format }: Checkpoint, { architecture }: Settings, remedy: string): CheckpointError {
  const key = format === 'gguf' ? 'architecture' : 'model_type';
  const fault = architecture
    ? `has the architecture ${quote(architecture)}, which we do not know`
    : `has no ${format === 'gguf' ? 'general.architecture' : 'config.json with a model_type beside it'}, and models ` +
      'with the same tensor names compute different functions';
  return new CheckpointError(`${label} ${fault}. Pass ${remedy}, or config: { ${key}: … } for a model that it equals.`);
}

function findGate(checkpoint: Checkpoint, settings: Settings, { family }: Block, plan: LayerPlan): Gate {
  if (!family) throw unknownModel(checkpoint, settings, plan.mixture ? 'its tensors to createMoE' : '`variant`');
  const gate = family.gate(settings, plan.projections.gated);
  const [key, value] = settings.unread(GATE_SETTING) ?? [];
  if (key) {
    throw new CheckpointError(
      `the model sets ${quote(key)} to ${quote(value)}, which its architecture's gate does not have. ` +
        'Pass `variant`, with `beta` or `limit`, to say what the gate is.',
    );
  }
  return gate;
}

/** Other models use the same names for a matrix whose halves are the other way round. */
function checkSplitIsKnown(checkpoint: Checkpoint, settings: Settings, { family, layout, prefix }: Block): void {
  const { gateUp, down } = layout.names;
  // A block with no prefix is one that the caller has named, split and all.
  if (family || !prefix || !gateUp || !settings.architecture || layout.mixture) return;
  const tensors = `tensors: { gateUp: ${quote(prefix + gateUp)}, down: ${quote(prefix + down)}, split }`;
  throw unknownModel(checkpoint, settings, `\`variant\` and ${tensors}`);
}

function mixtureRouting(checkpoint: Checkpoint, settings: Settings, block: Block, plan: MixturePlan): Routing {
  const rule = block.family?.routing;
  if (!rule) throw unknownModel(checkpoint, settings, 'its tensors to createMoE');
  const routing = findRouting(settings, checkpoint.format, rule, plan.experts.length);
  const { selectionBias, shared } = block.layout.mixture ?? {};
  const lacks = (name: string): CheckpointError =>
    new CheckpointError(`${block.name} lacks ${quote(block.prefix + name)}, which the model's settings call for`);
  // Without the bias DeepSeek scores a group in another way.
  if (selectionBias && !plan.hasSelectionBias && (routing.groups || rule.scoring === 'sigmoid'))
    throw lacks(selectionBias);
  const sharedKeys = ['n_shared_experts', 'expert_shared_count', 'shared_expert_intermediate_size'];
  if (shared && !plan.shared && sharedKeys.some((key) => settings.count(key))) throw lacks(shared.down);
  return routing;
}

/** The reference code would leave out a bias that its config does not mention, and make up one that the file lacks. */
function checkBiases(settings: Settings, { projections }: LayerPlan): void {
  const stated = settings.flag('mlp_bias');
  const odd = projections.linears.find(({ hasBias }) => hasBias !== (stated ?? hasBias));
  if (!odd) return;
  throw new CheckpointError(
    `the config sets mlp_bias to ${stated}, but ${quote(odd.name)} has ${odd.hasBias ? 'a' : 'no'} bias. ` +
      'To go by the tensors, pass config: { mlp_bias: null }.',
  );
}

/** A multimodal config gives no sizes for the resamplers and heads beside its language model. */
const LANGUAGE_MODEL = /language_model|text_model|^(model\.)?layers\./;

/** Holds a block's tensors to the sizes that its config states, so that a slice of a layer is not taken for one. */
function checkSizes(settings: Settings, name: string, keys: SizeKeys, { projections, mixture }: LayerPlan): void {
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

function checkNothingIsLeft(block: Block, unused: readonly string[]): void {
  if (unused.length === 0) return;
  throw new CheckpointError(
    `${block.name} also holds ${quoteList(unused)}, which the layer would leave out. ` +
      'If the result is right without them, pass their names in `ignore`.',
  );
}

export interface Meaning {
  /** Absent where the checkpoint does not settle them. */
  readonly gate?: Gate;
  readonly routing?: Routing;
  /** The first reason not to load the layer. */
  readonly refusal?: CheckpointError;
}

interface Evidence {
  readonly checkpoint: Checkpoint;
  readonly settings: Settings;
  /** Any one of the model's mixtures. */
  readonly someMixture?: Block;
  readonly block: Block;
  readonly plan: LayerPlan;
  readonly unused: readonly string[];
  /** The caller has given a variant, so the checkpoint need not settle the gate. */
  readonly hasVariant?: boolean;
}

/** Loading and inspecting both come through here, so that the advice of one is what the other needs. */
export function findMeaning({ checkpoint, settings, someMixture, block, plan, unused, hasVariant }: Evidence): Meaning {
  let refusal: CheckpointError | undefined;
  function attempt<T>(find: () => T, { optional = false } = {}): T | undefined {
    try {
      return find();
    } catch (error) {
      if (!(error instanceof CheckpointError)) throw error;
      if (!optional) refusal ??= error;
      return undefined;
    }
  }
  const { family } = block;
  const { mixture } = plan;
  attempt(() => checkSplitIsKnown(checkpoint, settings, block));
  const gate = attempt(() => findGate(checkpoint, settings, block, plan), { optional: hasVariant });
  const routing = mixture && attempt(() => mixtureRouting(checkpoint, settings, block, mixture));
  attempt(() => checkNothingIsLeft(block, unused));
  if (family && !mixture) attempt(() => checkBiases(settings, plan));
  attempt(() => checkSizes(settings, block.name, family?.sizes ?? {}, plan));
  // One `config` serves a whole model, so a dense layer accepts the settings of the mixtures beside it.
  const rule = !mixture && someMixture?.family?.routing;
  if (rule) attempt(() => readChoices(settings, checkpoint.format, rule), { optional: true });
  attempt(() => settings.checkChangesWereRead());
  return { gate, routing, refusal };
}
