// Tokenizers against the Python package, and text as it streams.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { TextStream } from '../../dist/model/text/stream.js';
import { describeGgufTokenizer } from '../../dist/model/text/vocabulary.js';
import { copyOf, editJson } from '../checkpoint/files.js';
import { parseGguf, writeGguf } from '../fuzz/gguf.js';
import { asCheckpoint, cases, collect, modelPath, open } from './fixtures.js';

const sources = Object.keys(cases)
  .filter((name) => cases[name].texts)
  .flatMap((name) => [name, `${name}.gguf`].map((source) => [source, cases[name].texts]));

function streamed({ decode }, prompt, ids) {
  const stream = new TextStream(decode, prompt);
  return ids.map((id, n) => stream.push(id, n === ids.length - 1));
}

describe.each(sources)('%s', (source, texts) => {
  test('encodes and decodes as the tokenizers package does', async () => {
    const model = await open(modelPath(source));
    for (const { text, ids, decoded } of texts) {
      expect(model.encode(text), text).toEqual(ids);
      expect(model.decode(ids), text).toBe(decoded);
    }
  });

  test('streams whole characters, wherever the prompt ends', async () => {
    const model = await open(modelPath(source));
    const text = fc.string({ unit: fc.constantFrom(...'the gate é日🦙\n'), maxLength: 20 });
    const staysWhole = (before, after) => {
      const prompt = model.encode(before);
      const all = [...prompt, ...model.encode(after).filter((id) => id !== 1)];
      const pieces = streamed(model, prompt, all.slice(prompt.length));
      expect(model.decode(prompt) + pieces.join('')).toBe(model.decode(all));
      expect(pieces.join('')).not.toContain('\uFFFD');
    };
    fc.assert(fc.property(text, text, staysWhole), { seed: 1, numRuns: 300 });
  });

  test('continues an empty prompt from the start token', async () => {
    const model = await open(modelPath(source));
    const options = { temperature: 0, maxTokens: 8 };
    expect((await collect(model.generate('', options))).ids).toEqual((await collect(model.generate([1], options))).ids);
  });
});

test('bytes that are not UTF-8 are not held back for good', async () => {
  const model = await open(modelPath('llama'));
  const loneByte = 3 + 0x80;
  const pieces = streamed(model, [1], Array(20).fill(loneByte));
  expect(pieces.join('')).toBe('\uFFFD'.repeat(20));
  expect(pieces.slice(0, 10).join('')).not.toBe('');
});

test('the padding rows of an output layer stand for no text', async () => {
  for (const source of ['qwen2', 'qwen2.gguf']) expect((await open(modelPath(source))).decode([351])).toBe('');
});

test('`config` can set the end token', async () => {
  const greedy = async (options) =>
    (await collect((await open(modelPath('llama'), options)).generate('the', { temperature: 0, maxTokens: 6 }))).ids;
  const ids = await greedy();
  expect((await greedy({ config: { eos_token_id: [ids[1]] } })).length).toBeLessThan(ids.length);
});

describe('a GGUF vocabulary', () => {
  const file = parseGguf(readFileSync(modelPath('llama.gguf')));

  test('may leave out the types of its tokens', async () => {
    const settings = file.settings.filter(({ key }) => !key.endsWith('token_type'));
    const model = await open(writeGguf({ ...file, settings }));
    for (const { text, ids, decoded } of cases.llama.texts)
      expect([model.encode(text), model.decode(ids)]).toEqual([ids, decoded]);
  });

  test('is refused if a piece is too long to cut in every way', async () => {
    const lengthened = (setting) => ({
      ...setting,
      value: setting.value.with(300, { type: 8, value: 'a'.repeat(1e6) }),
    });
    const settings = file.settings.map((setting) => (setting.key.endsWith('.tokens') ? lengthened(setting) : setting));
    await expect(open(writeGguf({ ...file, settings }))).rejects.toThrow('characters in a token; the limit is 512');
  });
});

test.each([
  ['a token with no id', { single: [{ SpecialToken: { id: '<lost>' } }] }, /damaged.*'<lost>' has no id/],
  ['a template that is not one', { single: [5] }, /tokenizer of .* is damaged/],
])('%s is named when a text meets it', async (_, template, message) => {
  const folder = copyOf(asCheckpoint('llama3'));
  editJson(join(folder, 'tokenizer.json'), (json) => ({
    ...json,
    post_processor: { type: 'TemplateProcessing', ...template },
  }));
  const model = await open(folder);
  expect(() => model.encode('gate')).toThrow(message);
});

test('merges may be strings, after the line that heads a merges.txt', async () => {
  const folder = copyOf(asCheckpoint('llama3'));
  editJson(join(folder, 'tokenizer.json'), (json) => {
    const merges = ['#version: 0.2', ...json.model.merges.map((pair) => pair.join(' '))];
    return { ...json, model: { ...json.model, merges } };
  });
  const model = await open(folder);
  for (const { text, ids } of cases.llama3.texts) expect(model.encode(text)).toEqual(ids);
});

test('a GGUF vocabulary ends a text at every end token, and at a second start', async () => {
  const tokens = ['a', '<s>', '<|im_end|>', '<|endoftext|>'];
  const fields = {
    model: 'gpt2',
    pre: 'qwen2',
    tokens,
    token_type: [1, 3, 3, 3],
    merges: [],
    bos_token_id: 1,
    eos_token_id: 2,
  };
  const stops = async (more) => {
    const entries = Object.entries({ ...fields, ...more }).map(([key, value]) => [`tokenizer.ggml.${key}`, value]);
    const described = await describeGgufTokenizer(new Map(entries));
    return [...new Set(described.stops.filter((id) => id >= 0))].sort();
  };
  expect(await stops({ add_bos_token: false })).toEqual([2, 3]);
  expect(await stops({ add_bos_token: true })).toEqual([1, 2, 3]);
});
