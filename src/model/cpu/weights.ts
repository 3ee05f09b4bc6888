/** A decoder's weights, packed for one engine. */

import { FeedForward } from '../../cpu/block.js';
import { blocksOf, type Linear, type LinearSet, type Precision } from '../../cpu/linear.js';
import type { Block } from '../../cpu/machines/machine.js';
import { mixturePass, packMixture } from '../../cpu/mixture.js';
import type { Pass } from '../../cpu/pass.js';
import type { StoredLayer } from '../../formats/stored.js';
import { resolveGate } from '../../layers/options.js';
import type { CacheFormat } from '../kernels/cache.js';
import type { DecoderLayer, StoredDecoder } from '../stored.js';

/** A mixture chooses its experts on the calling thread, so it runs as a pass of its own. */
export type PackedLayer = DecoderLayer<Block, Linear, FeedForward | Pass>;

export interface PackedDecoder extends Pick<StoredDecoder, 'shape' | 'epsilon' | 'frequencies'> {
  readonly cache: CacheFormat;
  readonly embedding: Linear;
  readonly layers: readonly PackedLayer[];
  readonly finalNorm: Block;
  readonly unembedding: Linear;
}

/** A layer's products, but for those of a mixture. */
export const linearsOf = ({ query, key, value, output, feedForward }: PackedLayer): Linear[] => [
  ...[query, key, value, output],
  ...(feedForward instanceof FeedForward ? feedForward.linears : []),
];

export function memoryOf(layer: PackedLayer): Block[] {
  const norms = [layer.attentionNorm, layer.queryNorm, layer.keyNorm, layer.feedForwardNorm];
  return [...norms, ...blocksOf(linearsOf(layer))].filter((block) => !!block);
}

export async function packDecoder(
  set: LinearSet,
  threads: number,
  stored: StoredDecoder,
  precision: Precision,
): Promise<PackedDecoder> {
  async function packFeedForward(layer: StoredLayer): Promise<FeedForward | Pass> {
    const activation = resolveGate({}, layer.activation);
    if (layer.kind === 'dense') return FeedForward.pack(set, layer, activation, precision);
    return mixturePass(set.engine, threads, await packMixture(set, { ...layer, activation }, precision));
  }

  // Four bits in the output layer cost far more than they save, so llama.cpp's Q4_0 files have more there too.
  const forTokens: Precision = precision.dtype === 'q4_0' ? { ...precision, dtype: 'q8_0' } : precision;
  const embedding = await set.add({ weight: stored.embedding }, forTokens);
  const layers: PackedLayer[] = [];
  for (const load of stored.layers) {
    const layer = await load();
    layers.push({
      attentionNorm: set.keep(layer.attentionNorm),
      query: await set.add(layer.query, precision),
      key: await set.add(layer.key, precision),
      value: await set.add(layer.value, precision),
      queryNorm: layer.queryNorm && set.keep(layer.queryNorm),
      keyNorm: layer.keyNorm && set.keep(layer.keyNorm),
      output: await set.add(layer.output, precision),
      feedForwardNorm: set.keep(layer.feedForwardNorm),
      feedForward: await packFeedForward(layer.feedForward),
    });
  }
  const unembedding = stored.unembedding ? await set.add(stored.unembedding, forTokens) : embedding;
  const { shape, epsilon, frequencies } = stored;
  // Where activations are rounded anyway, so is the cache. A long context is then read in half the time.
  const isExact = layers.flatMap(linearsOf).every(({ format }) => format.compute === 'f32');
  const cache: CacheFormat = { headSize: shape.headSize, type: isExact ? 'f32' : 'bf16' };
  return { shape, epsilon, frequencies, cache, embedding, layers, finalNorm: set.keep(stored.finalNorm), unembedding };
}
