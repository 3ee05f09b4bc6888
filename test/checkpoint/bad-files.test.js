import { readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'vitest';
import {
  copyOf,
  editJson,
  expectRefusal,
  fixture,
  folderWith,
  gguf,
  ggufString,
  safetensors,
  u32,
  u64,
  withHeader,
  zeros,
} from './files.js';

const POINTER = `version https://git-lfs.github.com/spec/v1\noid sha256:${'0'.repeat(64)}\nsize 12345\n`;
const PAGE = '\n<!DOCTYPE html>\n<html><body>Sign in</body></html>';
const ZIP = Buffer.from('PK\x03\x04\0\0\x08\x08\0\0archive/data.pkl');
const OLD_PICKLE = Buffer.from('80028a0a6cfc9c46f9206aa850192e', 'hex');

const entry = (shape, start, end) => ({ dtype: 'F32', shape, data_offsets: [start, end] });
const ggufStart = (tensors, keys, ...rest) =>
  Buffer.concat([Buffer.from('GGUF'), u32(3), u64(tensors), u64(keys), ...rest, Buffer.alloc(64)]);

describe('in the place of a checkpoint', () => {
  test.each([
    ['model.safetensors', POINTER, /Git LFS pointer.*git lfs pull/],
    ['model.safetensors.index.json', POINTER, /Git LFS pointer/],
    ['model.gguf', PAGE, /HTML page/],
    ['model.gguf', '', /is empty/],
    ['model.safetensors', 'Entry not found', /neither safetensors nor GGUF/],
    ['model.safetensors', readFileSync(fixture('../arrays/float32.npy')), /NumPy array.*--input/],
    ['model.safetensors', ZIP, /pickled/],
    ['pytorch_model.bin', ZIP, /torch.load\("pytorch_model.bin".*"pytorch_model.safetensors"\)$/],
    ['consolidated.00.pth', OLD_PICKLE, /torch.load\("consolidated.00.pth".*weights_only=True/],
  ])('%s, case %#, as a file and in its folder', async (name, content, message) => {
    const folder = folderWith({ [name]: content });
    await expectRefusal(join(folder, name), {}, message);
    await expectRefusal(folder, {}, message);
  });

  test('nothing, or too much', async () => {
    await expectRefusal(join(folderWith(), 'absent.gguf'), {}, /no file or folder at .*absent.gguf$/);
    await expectRefusal('owner/Model-3.2-1B', {}, /pass 'hf:owner\/Model-3.2-1B'/);
    await expectRefusal(folderWith(), {}, /found no .safetensors or .gguf/);
    await expectRefusal(folderWith({ 'a.gguf': '', 'b.gguf': '' }), {}, /several checkpoints.*'a.gguf', 'b.gguf'/);
    await expectRefusal(fixture('qwen2', 'config.json'), {}, /no weight_map. Pass its folder/);
  });

  test.each([
    ['{"model_type": "qwen2",}', /config.json is not valid JSON/],
    ['[]', /must hold a JSON object/],
    [PAGE, /config.json is an HTML page/],
  ])('a config.json of %j', (text, message) => {
    const folder = copyOf('qwen2');
    writeFileSync(join(folder, 'config.json'), text);
    return expectRefusal(folder, {}, message);
  });

  test('a config.json over the limit is not read', () => {
    const folder = copyOf('qwen2');
    truncateSync(join(folder, 'config.json'), 100_000_001);
    return expectRefusal(folder, {}, /100000001 bytes of JSON; the limit is 100000000/);
  });
});

describe.each(['llama/model.safetensors', 'llama.gguf'])('%s', (name) => {
  const whole = readFileSync(fixture(name));
  const options = { layer: 0, variant: 'swiglu' };

  test('cut off anywhere, even after the layer', async () => {
    for (const length of [9, 20, 100, 1000, 20_000, whole.length - 1]) {
      await expectRefusal(whole.subarray(0, length), options, /cut off/);
    }
  });
});

test.each([
  ['a header over the limit', Buffer.concat([u64(2 ** 31), Buffer.from('{}')]), /the limit is 100000000/],
  ['a shape larger than its bytes', withHeader({ a: entry([2 ** 40, 2 ** 40], 0, 4) }, u32(0)), /needs .* bytes/],
  ['a tensor larger than the file', withHeader({ a: entry([2 ** 40], 0, 2 ** 42) }), /cut off/],
  ['a negative size', withHeader({ a: entry([-1, -1], 0, 4) }, u32(0)), /must have a dtype, a shape/],
  ['an overlap', withHeader({ a: entry([1], 0, 4), b: entry([1], 0, 4) }, u32(0)), /'b' overlaps/],
  ['a gap', withHeader({ a: entry([1], 4, 8) }, u64(0)), /'a' follows a gap/],
  ['bytes after the end', withHeader({ a: entry([1], 0, 4) }, u64(0)), /4 bytes follow/],
  ['2⁶⁰ GGUF tensors', ggufStart(2n ** 60n, 0), /the limit is 524288/],
  ['a GGUF key of 2⁶⁰ bytes', ggufStart(0, 1, u64(2n ** 60n)), /cut off or corrupt/],
  ['a GGUF array of 2⁶⁰ strings', ggufStart(0, 1, ggufString('a'), u32(9), u32(8), u64(2n ** 60n)), /cut off/],
  ['a GGUF array of 2⁶⁰ arrays', ggufStart(0, 1, ggufString('a'), u32(9), u32(9), u64(2n ** 60n)), /cut off/],
  ['a GGUF array of no type', ggufStart(0, 1, ggufString('a'), u32(9), u32(13), u64(1)), /array of unknown type 13/],
  ['a GGUF boolean of 2', ggufStart(0, 1, ggufString('a'), u32(7), u32(2)), /a boolean of 2/],
  ['GGUF blocks of a later version', gguf({ 'general.quantization_version': 3 }, {}), /quantisation version 3/],
  ['a GGUF alignment of 12', gguf({ 'general.alignment': 12 }, {}), /multiple of 8, got 12/],
  ['a header that is not UTF-8', withHeader('{"a":1}').fill(0xff, 10, 11), /not text in UTF-8/],
  ['a GGUF tensor larger than the file', gguf({}, { a: { ...zeros(1), shape: [2 ** 40, 2 ** 40] } }), /cut off/],
  ['a part of a GGUF block', gguf({}, { a: { ...zeros(9), type: 2, shape: [2, 16] } }), /not whole blocks/],
  ['a GGUF alignment of 0', gguf({ 'general.alignment': 0 }, {}), /multiple of 8/],
  ['big-endian GGUF', Buffer.from('GGUF\0\0\0\x03'), /big-endian/],
])('%s', (_, bytes, message) => expectRefusal(bytes, {}, message));

// Such rows are longer than the header says, and Q4_K's would be packed past the end of their memory.
test.each(['Q4_K', 'Q8_0', 'MXFP4', 'FP8', 'F16.0'])('a safetensors type of %s', (dtype) => {
  const up = { dtype, shape: [8, 32], bytes: Buffer.alloc(32 * Number(/\d+/.exec(dtype))) };
  const options = { variant: 'relu', tensors: { up: 'up', down: 'down' } };
  return expectRefusal(safetensors({ up, down: zeros(32, 8) }), options, /which safetensors does not have/);
});

describe('shards', () => {
  const INDEX = 'model.safetensors.index.json';
  const up = 'model.layers.0.mlp.up_proj.weight';
  const shardOf = (name) => JSON.parse(readFileSync(fixture('llama-sharded', INDEX), 'utf8')).weight_map[name];

  function withShardName(shard) {
    const folder = copyOf('llama-sharded');
    editJson(join(folder, INDEX), (index) => ({ weight_map: { ...index.weight_map, [up]: shard } }));
    return folder;
  }

  test('a missing one is named', async () => {
    const folder = copyOf('llama-sharded');
    rmSync(join(folder, shardOf(up)));
    await expectRefusal(folder, { layer: 0 }, `the shard '${shardOf(up)}' is missing`);
    const parts = copyOf('llama-split');
    rmSync(join(parts, 'llama-00002-of-00003.gguf'));
    await expectRefusal(parts, { layer: 0 }, "the shard 'llama-00002-of-00003.gguf' is missing");
  });

  test.each(['../a.safetensors', 'b/../../a.safetensors', '/a.safetensors', '..\\a', 'C:a', 'http://127.0.0.1/a', 7])(
    'the name %j is refused',
    (shard) => expectRefusal(withShardName(shard), { layer: 0 }, /outside its folder/),
  );

  test('one that lacks its tensor', () =>
    expectRefusal(withShardName(shardOf('model.norm.weight')), { layer: 0 }, /up_proj.weight' in .*which lacks it/));

  test('a GGUF part with no name to find the others by', () =>
    expectRefusal(readFileSync(fixture('llama-split', 'llama-00001-of-00003.gguf')), { layer: 0 }, /one of 3 parts/));
});
