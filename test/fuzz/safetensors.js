// Takes a safetensors file apart, damages it and puts it together again.

import { damageBytes, writeInteger } from './dice.js';
import { damageJson, damageValue, entriesIn, toJson } from './json.js';
import { damageTensors, elementCount } from './tensors.js';

const format = {
  // The last few are GGUF's names, and one that is only ours.
  types: 'F32 F16 BF16 F8_E4M3 F8_E5M2 F8_E8M0 F4 F6_E2M3 F64 C64 U8 I8 I32 BOOL Q4_0 Q8_0 Q4_K MXFP4 FP8'.split(' '),
  bytesFor: (type, shape) => (elementCount(shape) * (/\d+/.exec(type)?.[0] ?? 8)) / 8,
};

export function parseSafetensors(bytes) {
  const dataStart = 8 + bytes.readUInt32LE(0);
  const header = JSON.parse(bytes.subarray(8, dataStart));
  const { __metadata__: metadata, ...entries } = header;
  const data = bytes.subarray(dataStart);
  const tensors = Object.entries(entries).map(([name, { dtype, shape, data_offsets }]) => ({
    name,
    type: dtype,
    shape,
    bytes: data.subarray(...data_offsets),
  }));
  return { bytes, dataStart, header, metadata, data, tensors, lore: entriesIn(header) };
}

function join(header, data) {
  const length = Buffer.alloc(8);
  writeInteger(length, 0, header.length, 8);
  return Buffer.concat([length, header, ...data]);
}

function write(tensors, metadata) {
  const header = { __metadata__: metadata };
  let end = 0;
  for (const { name, type, shape, bytes } of tensors) {
    header[name] = { dtype: type, shape, data_offsets: [end, end + bytes.length] };
    end += bytes.length;
  }
  const data = tensors.map(({ bytes }) => bytes);
  return join(toJson(header), data);
}

export function damageSafetensors(dice, file, onResize) {
  const { metadata, lore } = file;
  if (dice.oneIn(4)) return damageBytes(dice, file.bytes, file.dataStart);
  if (dice.oneIn(4)) return join(toJson(damageValue(dice, file.header, lore)), [file.data]);
  if (metadata?.swiglu && dice.oneIn(2)) {
    const note = { bytes: Buffer.from(metadata.swiglu), json: JSON.parse(metadata.swiglu) };
    return write(file.tensors, { ...metadata, swiglu: damageJson(dice, note, entriesIn(note.json)).toString() });
  }
  let { tensors } = file;
  dice.repeat(() => {
    tensors = damageTensors(dice, tensors, format, onResize);
  });
  return write(tensors, metadata);
}
