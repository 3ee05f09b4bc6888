/** The trained decoder's weights as one array: how they start, their tensors, and the same model for inference. */

import { range } from '../../compiler/builder.js';
import type { StoredLinear } from '../../formats/stored.js';
import { fillUniform, subSeed } from '../../layers/random.js';
import { givenLinear } from '../../layers/weights.js';
import type { StoredDecoder } from '../stored.js';
import { EPSILON, FREQUENCIES, HEAD_SIZE, type Layout, VOCABULARY } from './layout.js';
import { eachIndex, type Matrix, split, transposed } from './matrix.js';

/** Each tensor as [outputs, inputs], by the name that transformers gives it in a Llama. */
export function tensorsOf(layout: Layout): Map<string, Matrix> {
  const { ends, layer } = layout;
  const [query, key, value] = split(layer.queryKeyValue, 3);
  const [up, gate] = split(layer.gateUp, layout.projections).reverse();
  const inLayer = {
    input_layernorm: layer.attentionNorm,
    'self_attn.q_proj': query,
    'self_attn.k_proj': key,
    'self_attn.v_proj': value,
    'self_attn.o_proj': layer.output,
    post_attention_layernorm: layer.feedForwardNorm,
    'mlp.up_proj': up,
    'mlp.down_proj': transposed(layer.transposedDown),
    ...(gate && { 'mlp.gate_proj': gate }),
  };
  const layers = range(layout.layers).flatMap((index) =>
    Object.entries(inLayer).map(([name, m]): [string, Matrix] => [
      `model.layers.${index}.${name}`,
      { ...m, offset: m.offset + layout.endsBytes + index * layout.layerBytes },
    ]),
  );
  const around = { 'model.embed_tokens': ends.embedding, 'model.norm': ends.finalNorm, lm_head: ends.unembedding };
  return new Map([...Object.entries(around), ...layers]);
}

/** A copy, row by row. */
export function valuesOf(weights: Float32Array, m: Matrix): Float32Array {
  const values = new Float32Array(m.rows * m.columns);
  eachIndex(m, (index, row, column) => {
    values[row * m.columns + column] = weights[index];
  });
  return values;
}

/**
 * Gains are 1, and the rest is uniform within ±1/√inputs. A tensor's values depend only on the seed and its name,
 * so variants start from the same weights everywhere but in the block.
 */
export function initialWeights(layout: Layout, seed: number): Float32Array {
  const weights = new Float32Array(layout.parameterCount);
  for (const [name, m] of tensorsOf(layout)) {
    const stream = [...name].reduce((key, letter) => subSeed(key, letter.charCodeAt(0)), seed);
    const values = fillUniform(new Float32Array(m.rows * m.columns), stream, 1 / Math.sqrt(m.columns));
    eachIndex(m, (index, row, column) => {
      weights[index] = name.endsWith('norm') ? 1 : values[row * m.columns + column];
    });
  }
  return weights;
}

export function storedDecoder(layout: Layout, weights: Float32Array): StoredDecoder {
  const { variant, layers, width: dModel, heads, context: contextLength } = layout;
  const tensors = tensorsOf(layout);
  const values = (name: string): Float32Array => valuesOf(weights, tensors.get(name) as Matrix);
  function linear(name: string): StoredLinear {
    const { rows, columns } = tensors.get(name) as Matrix;
    return givenLinear(name, { data: values(name), dims: [rows, columns] }, 'bias', undefined);
  }
  const headSize = HEAD_SIZE;
  return {
    shape: { layers, dModel, heads, keyValueHeads: heads, headSize, vocabularySize: VOCABULARY, contextLength },
    epsilon: EPSILON,
    frequencies: FREQUENCIES,
    embedding: linear('model.embed_tokens').weight,
    layers: range(layers).map((index) => async () => {
      const prefix = `model.layers.${index}`;
      const [query, key, value, output] = [...'qkvo'].map((part) => linear(`${prefix}.self_attn.${part}_proj`));
      const block = (part: string): StoredLinear => linear(`${prefix}.mlp.${part}_proj`);
      const gate = layout.projections > 1 ? block('gate') : undefined;
      return {
        attentionNorm: values(`${prefix}.input_layernorm`),
        query,
        key,
        value,
        output,
        feedForwardNorm: values(`${prefix}.post_attention_layernorm`),
        feedForward: { kind: 'dense', activation: { variant }, gate, up: block('up'), down: block('down') },
      };
    }),
    finalNorm: values('model.norm'),
    unembedding: linear('lm_head'),
  };
}
