// A file past a limit is refused by that limit, before it can exhaust the stack, the heap or the user's patience.

import { test } from 'vitest';
import { expectRefusal, fixture, folderWith, gguf, safetensors, u32, u64, withConfig, zeros } from './files.js';

const many = (count, entry) => Object.fromEntries(Array.from({ length: count }, (_, n) => entry(n)));
const withConfigText = (text) => folderWith({ 'model.safetensors': safetensors({}), 'config.json': text });

/** A type that we do not know has no size, so the file's length does not bound its shape. */
const unsized = (...shape) => ({ type: 999, shape, bytes: Buffer.alloc(0) });
const llama = (tensors) =>
  gguf(
    { 'general.architecture': 'llama' },
    Object.fromEntries(tensors.map(([name, shape]) => [`blk.0.ffn_${name}.weight`, unsized(...shape)])),
  );
const matrices = (suffix, shape) => ['gate', 'up', 'down'].map((name) => [name + suffix, shape]);

test.each([
  ['levels of JSON; the limit is 128', () => withConfigText(`{"model_type": ${'['.repeat(1e5)}${']'.repeat(1e5)}}`)],
  ['JSON values; the limit is 4194304', () => withConfigText(`{"a": [${'{},'.repeat(3e6)}0]}`)],
  ['is not valid JSON', () => withConfigText(`{"a": NaN, "${'\\"'.repeat(1e6)}`)],
  [
    'settings; the limit is 4096',
    () =>
      withConfig(
        'qwen2',
        many(5000, (n) => [`attention_dropout_${n}`, 1]),
      ),
  ],
  ['4097 settings; the limit is 4096', () => Buffer.concat([Buffer.from('GGUF'), u32(3), u64(0), u64(4097)])],
  ["characters in a tensor's name; the limit is 1024", () => safetensors({ ['a.'.repeat(1e6)]: zeros(1) })],
  [
    'feed-forward layers; the limit is 4096',
    () =>
      gguf(
        { 'general.architecture': 'llama' },
        many(4097, (n) => [`blk.${n}.ffn_up.weight`, unsized(1)]),
      ),
  ],
  ['up to 4096 experts', () => llama([['gate_inp', [2 ** 40, 1]], ...matrices('_exps', [2 ** 40, 1, 1])])],
  ['up to 1048576', () => llama(matrices('', [2 ** 20 + 1, 2 ** 20 + 1]))],
])('%s', (message, source) => expectRefusal(source(), {}, message));

test.each([1e39, 1e-46, 'Infinity'])('a setting of %s, which float32 does not hold', (limit) =>
  expectRefusal(fixture('gpt_oss'), { config: { swiglu_limit: limit } }, 'within the range of float32'),
);
