/** What a checkpoint's headers say about its feed-forward layers. */

import type { Variant } from '../math/gates.js';
import type { Checkpoint, Format } from './containers/open.js';
import type { TensorEntry } from './containers/tensor.js';
import { printable } from './error.js';
import type { Block } from './models/block.js';
import { findBlocks } from './models/blocks.js';
import { findMeaning } from './models/meaning.js';
import { planLayer } from './models/plan.js';
import { checkScheme } from './models/quantization.js';
import { Settings } from './models/settings.js';
import { BlockTensors, parameterCount } from './models/tensors.js';
import type { OpenOptions } from './options.js';

export interface LayerListing {
  name: string;
  layer: number;
  kind: 'dense' | 'moe';
  dModel: number;
  /** In a mixture, of one expert. */
  dHidden: number;
}

export interface LayerSummary extends LayerListing {
  /** Absent where the checkpoint does not settle it. */
  variant?: Variant;
  /** The types of the gate, up and down matrices, in lower case, each named once. */
  types: string[];
  experts?: { count: number; topK?: number; sharedHidden?: number };
  parameters: number;
  bytes: number;
  /** Of the model's parameters, from 0 to 1. */
  share: number;
  /** Why `loadFFN` needs more options for this layer, if it does. */
  problem?: string;
}

export interface CheckpointSummary {
  format: Format;
  architecture?: string;
  /** Of the whole model, as stored. */
  parameters: number;
  bytes: number;
  /** In model order. */
  layers: LayerSummary[];
}

const sum = (numbers: readonly number[]): number => numbers.reduce((total, number) => total + number, 0);
const bytesOf = (tensors: readonly TensorEntry[]): number => sum(tensors.map(({ start, end }) => end - start));

async function summarizeLayer(
  checkpoint: Checkpoint,
  settings: Settings,
  someMixture: Block | undefined,
  block: Block,
): Promise<Omit<LayerSummary, 'share'>> {
  const tensors = new BlockTensors(await checkpoint.entries(block.tensors), settings);
  const plan = planLayer(tensors, block);
  const { projections, mixture } = plan;
  const { dModel, dHidden } = projections;
  const parts = mixture ? [...mixture.experts, ...(mixture.shared ? [mixture.shared] : [])] : [projections];
  const evidence = { checkpoint, settings, someMixture, block, plan, unused: tensors.unused() };
  const { gate, routing, refusal } = findMeaning(evidence);
  return {
    name: block.name,
    layer: block.layer,
    kind: mixture ? 'moe' : 'dense',
    dModel,
    dHidden,
    variant: gate?.variant,
    types: [...new Set(parts.flatMap(({ linears }) => linears.map(({ type }) => printable(type))))],
    experts: mixture && {
      count: mixture.experts.length,
      topK: routing?.topK,
      sharedHidden: mixture.shared?.dHidden,
    },
    parameters: sum(tensors.entries.map(parameterCount)),
    bytes: bytesOf(tensors.entries),
    problem: refusal?.message,
  };
}

export async function summarize(checkpoint: Checkpoint, { config }: OpenOptions): Promise<CheckpointSummary> {
  const settings = new Settings(checkpoint.config, config);
  checkScheme(settings);
  const everything = await checkpoint.entries(checkpoint.names);
  const parameters = sum(everything.map(parameterCount));
  const layers: LayerSummary[] = [];
  const blocks = findBlocks(checkpoint, settings);
  const someMixture = blocks.find(({ layout }) => layout.mixture);
  for (const block of blocks) {
    const layer = await summarizeLayer(checkpoint, settings, someMixture, block);
    layers.push({ ...layer, share: layer.parameters / parameters });
  }
  const architecture = settings.architecture && printable(settings.architecture);
  return { format: checkpoint.format, architecture, parameters, bytes: bytesOf(everything), layers };
}
