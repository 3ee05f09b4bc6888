/** Weight types, encoded and decoded by ggml so that the reference owes nothing to the code under test. */

import { ggml, ggmlBase } from '../contestants/ggml/library.js';

// biome-ignore format: a table
export const TYPE_IDS = {
  f32: 0, f16: 1, q4_0: 2, q4_1: 3, q5_0: 6, q5_1: 7, q8_0: 8, q2_k: 10, q3_k: 11, q4_k: 12, q5_k: 13, q6_k: 14,
  iq4_nl: 20, iq4_xs: 23, bf16: 30, mxfp4: 39,
};

export const blockSize = (type) => Number(ggml.blck_size(TYPE_IDS[type]));
export const rowBytes = (type, columns) => Number(ggml.row_size(TYPE_IDS[type], columns));

export function encode(type, values, columns) {
  const rows = values.length / columns;
  const bytes = new Uint8Array(rows * rowBytes(type, columns));
  ggml.quantize_chunk(TYPE_IDS[type], values, bytes, 0, rows, columns, null);
  return bytes;
}

const FLOAT_DECODERS = { f16: 'ggml_fp16_to_fp32_row', bf16: 'ggml_bf16_to_fp32_row' };
const decoders = {};

export function decode(type, bytes) {
  const count = (bytes.length / rowBytes(type, blockSize(type))) * blockSize(type);
  if (type === 'f32') return new Float32Array(bytes.buffer, bytes.byteOffset, count);
  const name = FLOAT_DECODERS[type] ?? `dequantize_row_${type.replace('_k', '_K')}`;
  decoders[type] ??= ggmlBase.func(`void ${name}(void *, float *, int64_t)`);
  const values = new Float32Array(count);
  decoders[type](bytes, values, count);
  return values;
}
