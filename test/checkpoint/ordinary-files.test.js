// Files as people and other programs really save them.

import { cpSync, readdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { describe, expect, test } from 'vitest';
import { readText } from '../../dist/cli/text-file.js';
import { asCheckpoint, cases, expectLogitsOf, open } from '../model/fixtures.js';
import {
  copyOf,
  editJson,
  expectSameAs,
  fixture,
  folderWith,
  gguf,
  ggufString,
  tensorsOf,
  u32,
  u64,
  withHeader,
} from './files.js';
import { serve } from './server.js';

const INDEX = 'model.safetensors.index.json';
const utf16 = (text) => Buffer.from(text, 'utf16le');

const WAYS_TO_SAVE = [
  ['a byte order mark and CRLF', (text) => `\ufeff${text.replaceAll('\n', '\r\n')}`],
  ['CR alone', (text) => text.replaceAll('\n', '\r')],
  ['UTF-16', (text) => utf16(`\ufeff${text}`)],
  ['big-endian UTF-16', (text) => utf16(`\ufeff${text}`).swap16()],
];

describe.each([
  ...WAYS_TO_SAVE,
  ["Python's infinities", (text) => text.replace('{', '{"bounds": [-Infinity, NaN, -1], "note": "\\" NaN\\\\",')],
])('with %s', (_, save) => {
  function saved(name) {
    const folder = copyOf(name);
    for (const file of readdirSync(folder).filter((file) => file.endsWith('.json'))) {
      writeFileSync(join(folder, file), save(readFileSync(join(folder, file), 'utf8')));
    }
    return folder;
  }

  test('a config and an index', () => expectSameAs('llama', saved('llama-sharded'), { layer: 1 }));

  test("a model's configs and tokenizer", async () => {
    const model = await open(saved(asCheckpoint('llama')));
    await expectLogitsOf('llama', model);
    for (const { text, ids } of cases.llama.texts) expect(model.encode(text)).toEqual(ids);
  });
});

describe('a text', () => {
  const TEXT = 'Zoë said\n\n日🦙\n';
  const read = (content) => readText(join(folderWith({ 'a.txt': content }), 'a.txt'));

  test.each(WAYS_TO_SAVE)('with %s', async (_, save) => expect(await read(save(TEXT))).toBe(TEXT));

  test.each([
    ['Latin-1', Buffer.from('Zoë said', 'latin1'), /Save it as UTF-8/],
    ['UTF-16 with no mark', utf16('said'), /Save it as UTF-8/],
    ['a Git LFS pointer', 'version https://git-lfs.github.com/spec/v1\n', /git lfs pull/],
  ])('that is %s is refused', (_, content, message) => expect(read(content)).rejects.toThrow(message));

  test('that is not there is named', () =>
    expect(readText('some words')).rejects.toThrow('no text file at some words'));
});

/** A copy of a checkpoint of several files, with `from` replaced in their names and in its index. */
function renamed(name, from, to) {
  const folder = copyOf(name);
  const rename = (file) => file.replace(from, to);
  for (const file of readdirSync(folder)) renameSync(join(folder, file), join(folder, rename(file)));
  for (const index of readdirSync(folder).filter((file) => file.endsWith('.index.json'))) {
    const renameAll = (shards) => Object.fromEntries(Object.entries(shards).map(([key, file]) => [key, rename(file)]));
    editJson(join(folder, index), ({ weight_map }) => ({ weight_map: renameAll(weight_map) }));
  }
  return folder;
}

describe.each([
  ['llama-sharded', /^model/, '-00002-of-00004.safetensors'],
  ['llama-split', /^llama/, '-00002-of-00003.gguf'],
])('%s, with odd characters in every name', (name, stem, ending) => {
  const ODD = 'modèle #1 (100%25 + 5%) $& 日本';

  test('by path, by file URL and over HTTP', async () => {
    const root = folderWith();
    cpSync(
      renamed(name, stem, () => ODD),
      join(root, ODD),
      { recursive: true },
    );
    const part = join(root, ODD, ODD + ending);
    const address = `${(await serve(root)).url}/${[ODD, ODD + ending].map(encodeURIComponent).join('/')}`;
    for (const source of [join(root, ODD), part, pathToFileURL(part), pathToFileURL(part).href, address]) {
      await expectSameAs('llama', source, { layer: 1 });
    }
  });
});

test('shards that repeat the extension, and a lone shard with no index', async () => {
  const folder = renamed('llama-sharded', /^model-/, 'model.safetensors-');
  expect(readdirSync(folder)).toContain(INDEX);
  await expectSameAs('llama', join(folder, 'model.safetensors-00001-of-00004.safetensors'), { layer: 1 });
  await expectSameAs('gemma', renamed('gemma', /^model/, 'model-00001-of-00001'));
});

test('a safetensors header with spaces at both ends', () => {
  const file = readFileSync(fixture('llama', 'model.safetensors'));
  const dataStart = 8 + file.readUInt32LE(0);
  return expectSameAs('llama', withHeader(` \n${file.subarray(8, dataStart)}\t`, file.subarray(dataStart)), {
    variant: 'swiglu',
    layer: 0,
  });
});

test('a GGUF file with arrays of arrays, and an alignment that is no power of two', () => {
  const array = (type, count, ...items) => Buffer.concat([u32(type), u64(count), ...items]);
  const nested = array(9, 2, array(9, 2, array(8, 1, ggufString('a')), array(4, 0)), array(4, 2, u32(1), u32(2)));
  const stored = tensorsOf('llama');
  const tensors = ['gate', 'up', 'down'].map((part) => [
    `blk.0.ffn_${part}.weight`,
    stored[`model.layers.0.mlp.${part}_proj.weight`],
  ]);
  const metadata = { 'other.table': [u32(9), nested], 'general.architecture': 'llama', 'general.alignment': 24 };
  return expectSameAs('llama', gguf(metadata, Object.fromEntries(tensors)));
});
