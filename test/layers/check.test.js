import { runInNewContext } from 'node:vm';
import { expect, test } from 'vitest';
import { createFFN, createMoE } from '../../dist/index.js';
import { AdamW } from '../../dist/train/index.js';
import { randomMatrix, randomWeights } from '../support/random.js';

const layer = await createFFN({ dModel: 4 });
const x = new Float32Array(4).fill(1);

test('an object with no keys of its own is not taken for empty options', () => {
  const { backward } = layer.vjpSync(x);
  expect(() => backward(x, new AdamW([layer]))).toThrow(/options must be an object with .*into.*got AdamW$/);
  expect(() => layer.forwardSync(x, new Map([['out', x]]))).toThrow(/got Map$/);
  expect(() => layer.forwardSync(x, Promise.resolve({}))).toThrow(/got Promise$/);
});

test('options may have no prototype, come from another realm, or be the fields of a class', () => {
  class Options {
    out = new Float32Array(4);
  }
  for (const options of [Object.create(null), runInNewContext('({})'), new Options()]) {
    expect(layer.forwardSync(x, options)).toEqual(layer.forwardSync(x));
  }
});

test('a message shows what came', async () => {
  expect(() => layer.forwardSync({ data: x, shape: [1, 4] })).toThrow('got Object { data, shape }');
  expect(() => layer.forwardSync(layer)).toThrow('got DenseLayer');
  const withoutTopK = createMoE({ experts: [randomWeights(4, 4)], router: randomMatrix(1, 4, 1) });
  await expect(withoutTopK).rejects.toThrow(/^topK must be .*, got undefined$/);
});
