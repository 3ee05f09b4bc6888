/** One layer of a checkpoint, as a description that a back end can be built from. */

import type { StoredLayer } from '../formats/stored.js';
import { type Gate, type Variant, variants } from '../math/gates.js';
import { type Checkpoint, openCheckpoint } from './containers/open.js';
import { CheckpointError } from './error.js';
import type { Block } from './models/block.js';
import { chooseBlock, findBlocks, namedBlock, originOf } from './models/blocks.js';
import type { ReadTensor } from './models/matrices.js';
import { findMeaning } from './models/meaning.js';
import { planLayer } from './models/plan.js';
import { checkScheme } from './models/quantization.js';
import { Settings } from './models/settings.js';
import { BlockTensors } from './models/tensors.js';
import type { OpenOptions, ReadOptions } from './options.js';
import { watchReads } from './progress.js';
import { locate, type Source } from './sources/locate.js';

/** The checkpoint's files stay open until `use` settles. */
export async function withCheckpoint<T>(
  source: Source,
  { signal }: OpenOptions,
  use: (checkpoint: Checkpoint) => Promise<T>,
): Promise<T> {
  signal?.throwIfAborted();
  const location = await locate(source, signal);
  try {
    return await use(await openCheckpoint(location));
  } finally {
    await location.folder.close();
  }
}

function checkVariantFits(variant: Variant, gated: boolean, name: string): void {
  if (variants[variant].gated === gated) return;
  const [kind, has] = gated ? ['gated', 'a'] : ['plain', 'no'];
  throw new TypeError(`variant must be a ${kind} one, since ${name} has ${has} gate matrix, got '${variant}'`);
}

type LayerOptions = ReadOptions & { variant?: Variant };

/** Everything that the headers settle, so that a refusal comes before any weight is read. */
export async function prepareLayer(
  checkpoint: Checkpoint,
  options: LayerOptions,
  settings = new Settings(checkpoint.config, options.config),
  /** A caller that prepares many layers finds them once. */
  found?: readonly Block[],
): Promise<{ tensors: BlockTensors; load(read: ReadTensor): Promise<StoredLayer> }> {
  const { variant, ignore = [] } = options;
  checkScheme(settings);
  if (options.tensors && !variant) {
    throw new CheckpointError('`tensors` needs `variant` beside it, since names do not say what the gate is');
  }
  const blocks = options.tensors
    ? [namedBlock(checkpoint, options.tensors)]
    : (found ?? findBlocks(checkpoint, settings));
  const block = chooseBlock(blocks, options.layer);
  const entries = await checkpoint.entries(block.tensors.filter((name) => !ignore.includes(name)));
  const tensors = new BlockTensors(entries, settings);
  const plan = planLayer(tensors, block);
  const someMixture = blocks.find(({ layout }) => layout.mixture);
  const evidence = { checkpoint, settings, someMixture, block, plan, unused: tensors.unused() };
  const { gate, routing, refusal } = findMeaning({ ...evidence, hasVariant: variant !== undefined });
  if (refusal) throw refusal;
  if (variant) checkVariantFits(variant, plan.projections.gated, block.name);
  const activation: Gate = gate ?? { variant: variant as Variant };

  async function load(read: ReadTensor): Promise<StoredLayer> {
    if (plan.mixture && routing) {
      const { selectionBias, ...parts } = await plan.mixture.load(read);
      return { kind: 'moe', activation, ...parts, routing: { ...routing, selectionBias } };
    }
    const { residual, normalize } = block.layout;
    const projections = await plan.projections.load(read);
    return { kind: 'dense', activation, ...projections, residual, normalize, origin: originOf(block) };
  }
  return { tensors, load };
}

/**
 * The layer's matrices can be read until `use` settles.
 * With `variant`, a layer whose gate is unknown is accepted and has that variant. A known gate is kept.
 */
export function withLayer<T>(
  source: Source,
  options: LayerOptions,
  use: (layer: StoredLayer) => Promise<T>,
): Promise<T> {
  return withCheckpoint(source, options, async (checkpoint) => {
    const { tensors, load } = await prepareLayer(checkpoint, options);
    const { read, finish } = watchReads(tensors.used, options.signal, options.onProgress);
    const result = await use(await load(read));
    finish();
    return result;
  });
}
