/** The shape of the decoder that is trained, and where its weights and activations lie. */

import { hiddenWidth, PLAIN_EXPANSION } from '../../layers/sizing.js';
import { type Variant, variants } from '../../math/gates.js';
import { Arena, type Matrix } from './matrix.js';

/** A token is a byte. */
export const VOCABULARY = 256;
export const HEAD_SIZE = 32;
/** Attention takes this many queries at a time, with only the keys up to the last of them. */
export const QUERY_BLOCK = 32;
export const EPSILON = 1e-5;
export const FREQUENCIES = Float32Array.from({ length: HEAD_SIZE / 2 }, (_, i) => 10000 ** ((-2 * i) / HEAD_SIZE));

export interface Shape {
  readonly variant: Variant;
  /** A multiple of `HEAD_SIZE`. */
  readonly width: number;
  readonly layers: number;
  /** A multiple of `QUERY_BLOCK`. */
  readonly context: number;
}

/** A norm's input scaled to unit size, and the scale of each token. */
export interface Normed {
  readonly unit: Matrix;
  readonly scale: Matrix;
}

/** Rows longer than this are padded by a cache line, or a few of the first cache's sets would hold them all. */
const LONGEST_BARE_ROW = 256;

function weightsOf(width: number, hidden: number, projections: number) {
  const [ends, layer] = [new Arena('weights'), new Arena('weights')];
  return {
    /** The parts around the layers come first. */
    ends: {
      embedding: ends.matrix(VOCABULARY, width),
      finalNorm: ends.matrix(1, width),
      unembedding: ends.matrix(VOCABULARY, width),
    },
    /** Every row is `width` long, so the hidden width need not be a whole number of vectors. */
    layer: {
      attentionNorm: layer.matrix(1, width),
      queryKeyValue: layer.matrix(3 * width, width),
      output: layer.matrix(width, width),
      feedForwardNorm: layer.matrix(1, width),
      /** The gate's rows, if there is one, and then up's. */
      gateUp: layer.matrix(projections * hidden, width),
      transposedDown: layer.matrix(hidden, width),
    },
    endsBytes: ends.peak,
    layerBytes: layer.peak,
  };
}

export function layoutOf(shape: Shape) {
  const { variant, width, layers, context } = shape;
  const { gated } = variants[variant];
  const [hidden, projections] = gated ? [hiddenWidth(width), 2] : [PLAIN_EXPANSION * width, 1];
  const heads = width / HEAD_SIZE;
  const blockKeys = Array.from({ length: context / QUERY_BLOCK }, (_, block) => (block + 1) * QUERY_BLOCK);
  const weights = weightsOf(width, hidden, projections);

  const [tables, kept, work, scores] = (['tables', 'kept', 'work', 'scores'] as const).map((name) => new Arena(name));
  const rowBytes = 4 * context > LONGEST_BARE_ROW ? 4 * context + 64 : 4 * context;
  const features = (arena: Arena, count: number): Matrix => arena.matrix(count, context, rowBytes);
  const normed = (arena: Arena): Normed => ({ unit: features(arena, width), scale: features(arena, 1) });

  return {
    ...shape,
    ...weights,
    hidden,
    projections,
    heads,
    parameterCount: (weights.endsBytes + layers * weights.layerBytes) / 4,
    /** Constants. */
    tables: {
      angles: features(tables, HEAD_SIZE),
      /** Keys × queries: 0, or −∞ where the key comes later. Its last rows are those of the queries' own positions. */
      mask: tables.matrix(context, QUERY_BLOCK),
      /** 0, 1, 2 and so on. */
      counting: tables.matrix(1, VOCABULARY),
    },
    /** What each layer keeps of one sequence for the backward pass. */
    kept: {
      attentionInput: normed(kept),
      queryKeyValue: features(kept, 3 * width),
      /** For each block of queries, each head's keys × queries. */
      attention: blockKeys.map((keys) => kept.matrix(heads * keys, QUERY_BLOCK)),
      mixed: features(kept, width),
      feedForwardInput: normed(kept),
      gateUp: features(kept, projections * hidden),
    },
    /** What all layers use in turn. */
    work: {
      /** The residual stream, and on the way back its gradient. */
      stream: features(work, width),
      normalized: features(work, width),
      gradient: features(work, width),
      hidden: features(work, hidden),
      /** For the gradient of the widest product's results, and for the logits. */
      wide: features(work, Math.max(projections * hidden, 3 * width, VOCABULARY)),
      attention: work.matrix(context, QUERY_BLOCK),
      finalInput: normed(work),
      perToken: features(work, 1),
      spare: work.matrix(context, width),
    },
    /** A token's loss is log(total) − margin. */
    scores: { total: scores.matrix(1, context), margin: scores.matrix(1, context) },
    /** The sequence and the byte after it, as 32-bit integers. */
    bytes: new Arena('bytes').matrix(1, context + 1),
    sizes: { tables: tables.peak, kept: kept.peak, work: work.peak, scores: scores.peak },
  };
}

export type Layout = ReturnType<typeof layoutOf>;
