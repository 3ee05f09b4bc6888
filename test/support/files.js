// Small files for the command to read.

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { safetensors } from '../checkpoint/files.js';
import { randomWeights } from './random.js';

const bytesOf = (array) => Buffer.from(array.buffer, array.byteOffset, array.byteLength);

/** `tensors` maps names to matrices, or to bare vectors. */
export function safetensorsBytes(tensors) {
  const entry = (part) => ({ dtype: 'F32', shape: part.dims ?? [part.length], bytes: bytesOf(part.data ?? part) });
  return safetensors(Object.fromEntries(Object.entries(tensors).map(([name, part]) => [name, entry(part)])));
}

/** A Llama of two layers, 40 × 64, and each layer's weights. */
export function writeLlama(folder, config = {}) {
  const layers = [0, 1].map((seed) => randomWeights(40, 64, { seed }));
  const tensors = layers.flatMap((weights, n) =>
    Object.entries(weights).map(([name, matrix]) => [`model.layers.${n}.mlp.${name}_proj.weight`, matrix]),
  );
  const embedding = { data: new Float32Array(128 * 40), dims: [128, 40] };
  const file = safetensorsBytes({ 'model.embed_tokens.weight': embedding, ...Object.fromEntries(tensors) });
  writeFileSync(join(folder, 'model.safetensors'), file);
  writeFileSync(join(folder, 'config.json'), JSON.stringify({ model_type: 'llama', hidden_act: 'silu', ...config }));
  return layers;
}

/** `values` is a typed array, written as it lies in memory. */
export function npyBytes(values, shape, { descr = '<f4', fortran = false, version = 1 } = {}) {
  const lengthBytes = version === 1 ? 2 : 4;
  const dictionary = `{'descr': '${descr}', 'fortran_order': ${fortran ? 'True' : 'False'}, 'shape': (${shape}), }`;
  const text = `${dictionary.padEnd(127 - 8 - lengthBytes)}\n`;
  const start = [0x93, ...Buffer.from('NUMPY'), version, 0, text.length, ...Array(lengthBytes - 1).fill(0)];
  return Buffer.concat([Buffer.from(start), Buffer.from(text), bytesOf(values)]);
}
