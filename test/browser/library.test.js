// The library in a page, with and without threads.

import { describe, expect, test } from 'vitest';
import { loadFFN } from '../../dist/index.js';
import { expectSameBits, forwardCheck, relativeError } from '../support/compare.js';
import { expectCloseGradients } from '../support/gradients.js';
import { randomValues, randomWeights } from '../support/random.js';
import { referenceForward } from '../support/reference.js';
import { referenceBackward } from '../support/reference-gradients.js';
import { ggmlInt8 } from '../support/rounding.js';
import { expectWorkers, useChromium } from './session.js';

const { blankPage } = useChromium();

describe.each([true, false])('isolated: %s', (isolated) => {
  const open = () => blankPage({ isolated });

  test('a token has the same right bits in any call', async () => {
    const [weights, x] = [randomWeights(200, 603, { bias: true }), randomValues(150 * 200, 1)];
    const page = await open();
    const { info, results } = await page.evaluate(
      async ([weights, x]) => {
        const ffn = await (await load('swiglu')).createFFN({ weights, threads: 3 });
        const results = [ffn.forwardSync(x)];
        const pending = ffn.forward(x);
        results.push(ffn.forwardSync(x), await pending);
        for (const tokens of [1, 4, 150]) results.push(ffn.forwardSync(x.subarray(0, 200 * tokens)));
        return { info: ffn.info, results };
      },
      [weights, x],
    );
    forwardCheck(weights, x)(results[0]);
    for (const y of results) expectSameBits(y, results[0].subarray(0, y.length));
    expect(info).toMatchObject({ backend: 'wasm', isa: 'simd128-relaxed', threads: isolated ? 3 : 1 });
    expect(info.fallbackReason).toBe(isolated ? undefined : 'threads need a cross-origin isolated page');
    await expectWorkers(page, isolated ? 3 : 0);
    expect(page.errors).toEqual([]);
  });

  test('gradients are right, training lowers the loss, and the result loads in Node', async () => {
    const [weights, x, dy] = [randomWeights(96, 300), randomValues(80 * 96, 1), randomValues(80 * 96, 2)];
    const { gradients, losses, y, file } = await (await open()).evaluate(
      async ([weights, x, dy]) => {
        const [{ createFFN, serializeFFN }, { AdamW }] = await Promise.all([load('swiglu'), load('swiglu/train')]);
        const ffn = await createFFN({ weights });
        const gradients = await (await ffn.vjp(x)).backward(dy);
        const optimizer = new AdamW([ffn], { lr: 0.003 });
        const losses = [];
        for (let step = 0; step < 30; step++) {
          const { y, backward } = await ffn.vjp(x);
          const error = y.map((value, i) => value - dy[i]);
          losses.push(Math.hypot(...error));
          await backward(error, { into: optimizer });
          await optimizer.step();
        }
        return { gradients, losses, y: await ffn.forward(x), file: await serializeFFN(ffn) };
      },
      [weights, x, dy],
    );
    expectCloseGradients(gradients, referenceBackward(weights, x, dy));
    expect(losses.at(-1)).toBeLessThan(losses[0] / 4);
    forwardCheck(await (await loadFFN(file)).weights(), x)(y);
  });

  test('timers fire all through a long async call', async () => {
    const ticks = await (await open()).evaluate(async () => {
      const ffn = await (await load('swiglu')).createFFN({ dModel: 1024, dHidden: 4096 });
      let ticks = 0;
      const timer = setInterval(() => ticks++);
      // One batch, of three stages.
      await ffn.forward(new Float32Array(280 * 1024).fill(1));
      clearInterval(timer);
      return ticks;
    });
    expect(ticks).toBeGreaterThan(4);
  });

  test('a model generates the tokens that transformers does', async () => {
    const { actual, expected } = await (await open()).evaluate(async () => {
      const { ids, greedy, texts } = (await (await fetch('/test/fixtures/models/expected.json')).json()).cases.llama;
      const model = await (await load('swiglu/model')).loadModel('/test/fixtures/models/llama/');
      const generated = [];
      for await (const { id } of model.generate(ids.slice(0, 60), { temperature: 0, maxTokens: greedy.length }))
        generated.push(id);
      return { actual: [generated, model.encode(texts[0].text)], expected: [greedy, texts[0].ids] };
    });
    expect(actual).toEqual(expected);
  });
});

// Without VNNI, the same instructions saturate.
describe.each([[[]], [['--js-flags=--no-enable-avx-vnni']]])('with flags %j', (flags) => {
  const chromium = useChromium(flags);

  test.each(['q8_0', 'q4_0'])('%s is as exact as ggml, and its bits outlast the optimising compiler', async (dtype) => {
    const [weights, x] = [randomWeights(256, 608), randomValues(24 * 256, 1)];
    const { held, results } = await (await chromium.blankPage({ isolated: true })).evaluate(
      async ([weights, x, dtype]) => {
        const ffn = await (await load('swiglu')).createFFN({ weights, dtype });
        const results = [];
        for (let round = 0; round < 5; round++) {
          for (const tokens of [24, 4, 1]) results.push(ffn.forwardSync(x.subarray(0, 256 * tokens)));
          for (let call = 0; call < 50; call++) await ffn.forward(x.subarray(0, 256 * [24, 4, 1][call % 3]));
        }
        return { held: await ffn.weights(), results };
      },
      [weights, x, dtype],
    );
    const exact = referenceForward(held, x);
    const ggml = referenceForward(
      held,
      x,
      {},
      ggmlInt8(() => 32),
    );
    expect(relativeError(results[0], exact)).toBeLessThanOrEqual(1.1 * relativeError(ggml, exact));
    for (const y of results) expectSameBits(y, results[0].subarray(0, y.length));
  });
});

test('workers are running once a layer is made, for a page that then never yields', async () => {
  const page = await blankPage({ isolated: true });
  const ready = await page.evaluate(async () => {
    const messages = [];
    globalThis.Worker = class extends Worker {
      constructor(...args) {
        super(...args);
        this.addEventListener('message', ({ data }) => messages.push(data));
      }
    };
    await (await load('swiglu')).createFFN({ dModel: 64, threads: 3 });
    return [...messages];
  });
  expect(ready).toEqual(['ready', 'ready']);
});

test('where a policy forbids workers, one thread serves and says why', async () => {
  const page = await blankPage({ isolated: true, headers: { 'Content-Security-Policy': "worker-src 'self'" } });
  const { info, ys } = await page.evaluate(async () => {
    const ffn = await (await load('swiglu')).createFFN({ dModel: 256, threads: 2 });
    const x = new Float32Array(300 * 256).fill(1);
    const ys = [await ffn.forward(x), ffn.forwardSync(x)];
    return { info: ffn.info, ys };
  });
  expect(info).toMatchObject({ threads: 1, fallbackReason: expect.stringContaining('worker-src blob:') });
  expectSameBits(...ys);
});

test("the library runs in a page's own worker, with threads of its own", async () => {
  const page = await blankPage({ isolated: true });
  const { info, ys } = await page.evaluate(() => {
    const source = `
      const { createFFN } = await load('${origin}/dist/browser/index.js');
      const ffn = await createFFN({ dModel: 256, threads: 2 });
      const x = new Float32Array(300 * 256).fill(1);
      postMessage({ ys: [ffn.forwardSync(x), await ffn.forward(x), ffn.forwardSync(x)], info: ffn.info });`;
    const script = new Blob([`const load = ${load};`, source], { type: 'text/javascript' });
    const worker = new Worker(URL.createObjectURL(script), { type: 'module' });
    return new Promise((resolve, reject) => {
      worker.onmessage = ({ data }) => resolve(data);
      worker.onerror = ({ message }) => reject(new Error(message));
    });
  });
  expect([info.threads, info.fallbackReason]).toEqual([2, undefined]);
  for (const y of ys) expectSameBits(y, ys[0]);
});

test('what a page cannot have is refused in plain words', async () => {
  const messages = await (await blankPage()).evaluate(async () => {
    const { createFFN, loadFFN, saveFFN } = await load('swiglu');
    const calls = [
      createFFN({ dModel: 8, backend: 'native' }),
      saveFFN(await createFFN({ dModel: 8 }), 'layer.safetensors'),
      loadFFN('file:///model.gguf'),
    ];
    return (await Promise.allSettled(calls)).map(({ reason }) => String(reason));
  });
  expect(messages).toEqual([
    "RangeError: backend 'native' is not available in a browser",
    expect.stringMatching(/^TypeError: saveFFN needs a file system.*serializeFFN/),
    expect.stringMatching(/^TypeError: source must be an http, https or blob URL/),
  ]);
});
