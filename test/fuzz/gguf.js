// Takes a GGUF file apart, damages it and puts it together again.

import { damageBytes, EDGES, writeInteger } from './dice.js';
import { damageText, ODD_NUMBERS, ODD_TEXTS } from './json.js';
import { damageTensors, elementCount } from './tensors.js';

const [U32, F32, BOOL, STRING, ARRAY, U64, F64] = [4, 6, 7, 8, 9, 10, 12];
const SCALAR_BYTES = [1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8];

// biome-ignore format: a table of [values, bytes] in a block, by ggml's number. The last two have been withdrawn or never used
const BLOCKS = {
  0: [1, 4], 1: [1, 2], 2: [32, 18], 3: [32, 20], 6: [32, 22], 7: [32, 24], 8: [32, 34], 10: [256, 84], 11: [256, 110],
  12: [256, 144], 13: [256, 176], 14: [256, 210], 16: [256, 66], 20: [32, 18], 23: [256, 136], 24: [1, 1], 28: [1, 8],
  30: [1, 2], 39: [32, 17], 31: [1, 0], 999: [1, 0],
};
const format = {
  types: Object.keys(BLOCKS).map(Number),
  bytesFor: (type, shape) => (elementCount(shape) / BLOCKS[type][0]) * BLOCKS[type][1],
};

const aligned = (position) => 32 * Math.ceil(position / 32);
const times = (count, make) => Array.from({ length: count }, make);

/** A value is { type, value }. That of an array is a list of values, all of its `itemType`. */
export function parseGguf(bytes) {
  let position = 8;
  function integer(width) {
    position += width;
    return bytes.readUIntLE(position - width, Math.min(width, 6));
  }
  function take(length) {
    position += length;
    return bytes.subarray(position - length, position);
  }
  const string = () => take(integer(8)).toString();
  function read(type) {
    if (type === STRING) return { type, value: string() };
    if (type !== ARRAY) return { type, value: type === F32 ? take(4).readFloatLE() : integer(SCALAR_BYTES[type]) };
    const itemType = integer(4);
    return { type, itemType, value: times(integer(8), () => read(itemType)) };
  }
  const [tensorCount, keyCount] = [integer(8), integer(8)];
  const settings = times(keyCount, () => ({ key: string(), ...read(integer(4)) }));
  const entries = times(tensorCount, () => ({
    name: string(),
    shape: times(integer(4), () => integer(8)).reverse(),
    type: integer(4),
    offset: integer(8),
  }));
  const dataStart = aligned(position);
  const tensors = entries.map(({ offset, ...tensor }) => ({
    ...tensor,
    bytes: bytes.subarray(dataStart + offset).subarray(0, format.bytesFor(tensor.type, tensor.shape)),
  }));
  return { bytes, dataStart, settings, tensors };
}

const scratch = Buffer.alloc(2 ** 25);

/** `fields` gets the place and width of each count, length, type and offset. */
export function writeGguf({ settings, tensors }, fields = []) {
  let position = scratch.write('GGUF');
  function integer(value, width, isField = true) {
    if (isField) fields.push([position, width, value]);
    writeInteger(scratch, position, value, width);
    position += width;
  }
  function string(text, isField) {
    integer(Buffer.byteLength(text), 8, isField);
    position += scratch.write(text, position);
  }
  function write({ type, itemType, value }, isField) {
    if (type === STRING) string(value, isField);
    else if (type === F32) position = scratch.writeFloatLE(value, position);
    else if (type === F64) position = scratch.writeDoubleLE(value, position);
    else if (type !== ARRAY) integer(value, SCALAR_BYTES[type], false);
    else {
      integer(itemType, 4);
      integer(value.length, 8);
      for (const [index, item] of value.entries()) write(item, index === 0);
    }
  }
  integer(3, 4);
  integer(tensors.length, 8);
  integer(settings.length, 8);
  for (const setting of settings) {
    string(setting.key);
    integer(setting.type, 4);
    write(setting);
  }
  let offset = 0;
  for (const { name, type, shape, bytes } of tensors) {
    string(name);
    integer(shape.length, 4);
    for (const size of shape.toReversed()) integer(size, 8);
    integer(type, 4);
    integer(offset, 8);
    offset += aligned(bytes.length);
  }
  for (const { bytes } of tensors) {
    scratch.fill(0, position, aligned(position));
    position = aligned(position) + bytes.copy(scratch, aligned(position));
  }
  return Buffer.from(scratch.subarray(0, position));
}

function oddValue(dice, type = dice.below(SCALAR_BYTES.length)) {
  if (type === STRING) return { type, value: dice.oneIn(50) ? 'ab'.repeat(20_000) : dice.pick(ODD_TEXTS) };
  if (type === F32 || type === F64) return { type, value: dice.pick([0, 1, NaN, Infinity, ...ODD_NUMBERS]) };
  if (type !== ARRAY) return { type, value: dice.pick(type === BOOL ? [0, 1, 1, 2] : EDGES) };
  const item = oddValue(dice);
  return { type, itemType: item.type, value: Array(dice.pick([0, 1, 2, item.value.length > 9 ? 3 : 257])).fill(item) };
}

function damageValue(dice, given) {
  const { type, value } = given;
  if (type === ARRAY && value.length > 0) {
    const at = dice.below(value.length);
    const items = dice.pick([[], [dice.pick(value)], [damageValue(dice, value[at])], [oddValue(dice, value[at].type)]]);
    return { ...given, value: value.toSpliced(at, dice.oneIn(8) ? 0 : 1, ...items) };
  }
  if (type === STRING) return { type, value: damageText(dice, value) };
  return type === U32 || type === U64 ? { type, value: dice.near(value) } : oddValue(dice, type);
}

/** `lore` has the settings of other files. One that was under their architecture's name is put under this file's. */
function damageSettings(dice, settings, lore) {
  const at = dice.below(settings.length);
  const victim = settings[at];
  const other = dice.pick(lore);
  const architecture = settings.find(({ key }) => key === 'general.architecture')?.value;
  const key = other.key.replace(/^(?!general|tokenizer|split)[^.]*/, () => architecture);
  const without = settings.filter((setting) => setting.key !== key);
  const changed = () => settings.with(at, { ...damageValue(dice, victim), key: victim.key });
  return dice.pick([
    changed,
    changed,
    () => settings.with(at, { ...oddValue(dice), key: victim.key }),
    () => settings.with(at, { ...victim, key: damageText(dice, victim.key) }),
    () => (settings.length > 1 ? settings.toSpliced(at, 1) : settings),
    () => [...without, { ...other, key }],
    () => [...without, { ...damageValue(dice, other), key }],
  ])();
}

export function damageGguf(dice, file, lore) {
  if (dice.oneIn(5)) return damageBytes(dice, file.bytes, file.dataStart);
  if (dice.oneIn(5)) {
    const fields = [];
    const bytes = writeGguf(file, fields);
    const [at, width, value] = dice.pick(fields);
    writeInteger(bytes, at, dice.oneIn(4) ? dice.below(48) : dice.near(value), width);
    return bytes;
  }
  let { settings, tensors } = file;
  function onResize(from, to) {
    settings = settings.map((setting) => (setting.value === from ? { ...setting, value: to } : setting));
  }
  dice.repeat(() => {
    if (dice.oneIn(2)) settings = damageSettings(dice, settings, lore);
    else tensors = damageTensors(dice, tensors, format, onResize);
  });
  return writeGguf({ settings, tensors });
}

/** Keys of the format that no fixture has. */
export const OTHER_SETTINGS = [
  ...['general.alignment', 'general.quantization_version', 'split.count', 'x.attention.sliding_window'].map((key) => ({
    key,
    type: U32,
    value: 2,
  })),
  ...['x.rope.scale_linear', 'x.swiglu_limit', 'x.swiglu_alpha'].map((key) => ({ key, type: F32, value: 2 })),
  { key: 'x.tensor_data_layout', type: STRING, value: 'reference' },
  { key: 'tokenizer.ggml.add_space_prefix', type: BOOL, value: 0 },
];
