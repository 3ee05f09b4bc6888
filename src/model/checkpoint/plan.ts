/** Finds a place in the decoder for every tensor, from headers alone, so that a refusal comes before any download. */

import type { Checkpoint } from '../../checkpoint/containers/open.js';
import type { TensorEntry } from '../../checkpoint/containers/tensor.js';
import { CheckpointError, quote, quoteList } from '../../checkpoint/error.js';
import type { Block } from '../../checkpoint/models/block.js';
import { findBlocks } from '../../checkpoint/models/blocks.js';
import type { ReadTensor } from '../../checkpoint/models/matrices.js';
import type { Settings } from '../../checkpoint/models/settings.js';
import { BlockTensors, type LinearPlan, parameterCount, wrongShape } from '../../checkpoint/models/tensors.js';
import { prepareLayer } from '../../checkpoint/read.js';
import type { StoredLinear } from '../../formats/stored.js';
import type { ModelShape, StoredDecoder, StoredDecoderLayer } from '../stored.js';
import { TENSORS } from './families.js';
import { deinterleaved } from './interleaved.js';
import { checkNoSettingIsLeft, type DecoderSettings, readSettings } from './settings.js';

export interface DecoderPlan {
  readonly shape: ModelShape;
  readonly contextSetting: string;
  readonly tensors: readonly TensorEntry[];
  readonly parameterCount: number;
  load(read: ReadTensor): Promise<StoredDecoder>;
}

type Part = keyof typeof TENSORS;
type Load<T> = (read: ReadTensor) => Promise<T>;

/** GGUF's form of Llama 3's scaling: a divisor for each frequency. */
const FREQUENCY_DIVISORS = 'rope_freqs.weight';
/** Older checkpoints store the frequencies, which transformers works out afresh. */
const DERIVED = /rotary_emb\.inv_freq$/;

/** The tensors outside the feed-forward blocks. */
class DecoderTensors extends BlockTensors {
  constructor(
    private readonly checkpoint: Checkpoint,
    entries: readonly TensorEntry[],
    settings: Settings,
  ) {
    super(entries, settings);
  }

  nameOf = (part: Part, layer = 0): string =>
    `${TENSORS[part][this.checkpoint.format].replace('#', `${layer}`)}.weight`;

  private present(part: Part, layer?: number): string {
    const name = this.nameOf(part, layer);
    if (this.has(name)) return name;
    throw new CheckpointError(`${this.checkpoint.label} lacks ${quote(name)}, which the model's settings call for`);
  }

  /** Another module may have a block of the same number, and is then left over. */
  blockOf(blocks: readonly Block[], layer: number): Block {
    const stem = this.nameOf('feedForwardNorm', layer).replace(/\w+\.weight$/, '');
    const found = blocks.filter(({ prefix }) => prefix.startsWith(stem));
    if (found.length === 1) return found[0];
    throw new CheckpointError(
      `${this.checkpoint.label} must have one feed-forward block under ${quote(stem)}, got ${found.length}`,
    );
  }

  norm(part: Part, width: number, layer?: number): Load<Float32Array> {
    return this.vector(this.present(part, layer), width);
  }

  projection(part: Part, outputs: number | undefined, inputs: number, layer?: number): LinearPlan {
    const plan = this.linear(this.present(part, layer));
    const { name, rows, columns } = plan;
    if (rows === (outputs ?? rows) && columns === inputs) return plan;
    throw wrongShape({ name, shape: [rows, columns] }, `[${outputs ?? 'tokens'}, ${inputs}] by the model's settings`);
  }
}

function planAttention(
  tensors: DecoderTensors,
  { family, shape }: DecoderSettings,
  biased: boolean | undefined,
  layer: number,
): Load<Omit<StoredDecoderLayer, 'feedForward'>> {
  const { dModel, heads, keyValueHeads, headSize } = shape;
  const query = tensors.projection('query', heads * headSize, dModel, layer);
  const key = tensors.projection('key', keyValueHeads * headSize, dModel, layer);
  const value = tensors.projection('value', keyValueHeads * headSize, dModel, layer);
  const output = tensors.projection('output', dModel, heads * headSize, layer);
  const odd = [query, key, value].find(({ hasBias }) => hasBias !== (biased ?? hasBias));
  if (odd) {
    const [has, should] = odd.hasBias ? ['a', 'none'] : ['no', 'one'];
    throw new CheckpointError(`${quote(odd.name)} has ${has} bias, but the model's settings call for ${should}`);
  }
  const attentionNorm = tensors.norm('attentionNorm', dModel, layer);
  const feedForwardNorm = tensors.norm('feedForwardNorm', dModel, layer);
  const headNorm = (part: Part): Load<Float32Array> | undefined =>
    family.headNorms ? tensors.norm(part, headSize, layer) : undefined;
  const [queryNorm, keyNorm] = [headNorm('queryNorm'), headNorm('keyNorm')];
  const halved = (linear: StoredLinear): StoredLinear =>
    family.interleaved ? deinterleaved(linear, headSize) : linear;
  return async (read) => ({
    attentionNorm: await attentionNorm(read),
    query: halved(await query.load(read)),
    key: halved(await key.load(read)),
    value: await value.load(read),
    queryNorm: await queryNorm?.(read),
    keyNorm: await keyNorm?.(read),
    output: await output.load(read),
    feedForwardNorm: await feedForwardNorm(read),
  });
}

export async function planDecoder(checkpoint: Checkpoint, settings: Settings): Promise<DecoderPlan> {
  const found = readSettings(checkpoint, settings);
  const { dModel, headSize } = found.shape;
  const tensors = new DecoderTensors(checkpoint, await checkpoint.entries(checkpoint.names), settings);
  const embedding = tensors.projection('embedding', undefined, dModel);
  const unembeddingName = tensors.nameOf('unembedding');
  const tied = checkpoint.format === 'gguf' ? !tensors.has(unembeddingName) : settings.flag('tie_word_embeddings');
  const unembedding = tied ? undefined : tensors.projection('unembedding', embedding.rows, dModel);
  const finalNorm = tensors.norm('finalNorm', dModel);
  const divisors = tensors.has(FREQUENCY_DIVISORS) ? tensors.vector(FREQUENCY_DIVISORS, headSize / 2) : undefined;
  const statedBias = settings.flag('attention_bias');
  const biased = settings.flag('qkv_bias') ?? found.family.alwaysBiased ?? statedBias;

  const layers: Load<StoredDecoderLayer>[] = [];
  const placed = new Set<string>();
  const blocks = findBlocks(checkpoint, settings);
  while (layers.length < found.shape.layers) {
    const layer = layers.length;
    const attention = planAttention(tensors, found, biased, layer);
    const feedForward = await prepareLayer(
      checkpoint,
      { layer: tensors.blockOf(blocks, layer).name },
      settings,
      blocks,
    );
    for (const { name } of feedForward.tensors.entries) placed.add(name);
    layers.push(async (read) => ({ ...(await attention(read)), feedForward: await feedForward.load(read) }));
  }
  checkNoSettingIsLeft(settings);
  const left = tensors.unused().filter((name) => !placed.has(name) && name !== unembeddingName && !DERIVED.test(name));
  if (embedding.hasBias) left.push(embedding.name.replace(/weight$/, 'bias'));
  if (left.length > 0) {
    throw new CheckpointError(
      `${checkpoint.label} also holds ${quoteList(left)}, which the decoder does not implement`,
    );
  }

  const shape = { ...found.shape, vocabularySize: embedding.rows };
  const used = tensors.entries.filter((entry) => tensors.used.has(entry) || placed.has(entry.name));
  const weights = used.filter(({ name }) => name !== FREQUENCY_DIVISORS);
  return {
    shape,
    contextSetting: found.contextSetting,
    tensors: used,
    parameterCount: weights.reduce((sum, entry) => sum + parameterCount(entry), 0),
    async load(read) {
      const slower = await divisors?.(read);
      return {
        shape,
        epsilon: found.epsilon,
        frequencies: found.frequencies.map((frequency, pair) => frequency / (slower?.[pair] ?? 1)),
        embedding: (await embedding.load(read)).weight,
        layers: layers.map((load) => () => load(read)),
        finalNorm: await finalNorm(read),
        unembedding: await unembedding?.load(read),
      };
    },
  };
}
