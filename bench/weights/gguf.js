/** The GGUF header of a one-block model. */

import { rowBytes, TYPE_IDS } from './codec.js';

const ALIGNMENT = 32;
const [UINT32, STRING] = [4, 8];

export const roundUp = (value, multiple) => Math.ceil(value / multiple) * multiple;

const u32 = (value) => Buffer.from(Uint32Array.of(value).buffer);
const u64 = (value) => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
const text = (value) => Buffer.concat([u64(value.length), Buffer.from(value)]);

function tensorName(role, { experts }) {
  if (role === 'router') return 'blk.0.ffn_gate_inp.weight';
  return `blk.0.ffn_${role}${experts ? '_exps' : ''}.weight`;
}

function metadata({ architecture = 'llama', topK }, { gate }) {
  const counts = { block_count: 1, embedding_length: gate.columns, feed_forward_length: gate.rows };
  if (gate.experts) Object.assign(counts, { expert_count: gate.experts, expert_used_count: topK });
  if (architecture === 'qwen3moe') counts.expert_feed_forward_length = gate.rows;
  return [
    [text('general.architecture'), u32(STRING), text(architecture)],
    ...Object.entries(counts).map(([key, value]) => [text(`${architecture}.${key}`), u32(UINT32), u32(value)]),
  ];
}

/** Takes `{ type, rows, columns, experts? }` by role, and gives each its `offset` and `bytes` in the file. */
export function layOutGguf(model, matrices) {
  const entries = metadata(model, matrices);
  const parts = [
    Buffer.from('GGUF'),
    u32(3),
    u64(Object.keys(matrices).length),
    u64(entries.length),
    ...entries.flat(),
  ];
  const tensors = {};
  let dataBytes = 0;
  for (const [role, matrix] of Object.entries(matrices)) {
    const { type, rows, columns, experts } = matrix;
    const dims = experts ? [columns, rows, experts] : [columns, rows];
    parts.push(text(tensorName(role, matrix)), u32(dims.length), ...dims.map(u64), u32(TYPE_IDS[type]), u64(dataBytes));
    tensors[role] = { ...matrix, offset: dataBytes, bytes: (experts ?? 1) * rows * rowBytes(type, columns) };
    dataBytes = roundUp(dataBytes + tensors[role].bytes, ALIGNMENT);
  }
  const unpadded = Buffer.concat(parts);
  const header = Buffer.concat([unpadded], roundUp(unpadded.length, ALIGNMENT));
  for (const tensor of Object.values(tensors)) tensor.offset += header.length;
  return { header, tensors, fileBytes: header.length + dataBytes };
}
