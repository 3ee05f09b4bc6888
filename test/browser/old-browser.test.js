import { expect, test } from 'vitest';
import { forwardCheck } from '../support/compare.js';
import { randomValues, randomWeights } from '../support/random.js';
import { useChromium } from './session.js';

const { blankPage } = useChromium();

test('without Atomics.waitAsync, one thread serves a long async call and says why', async () => {
  const [weights, x] = [randomWeights(128, 384), randomValues(400 * 128, 1)];
  const page = await blankPage({ isolated: true });
  const { y, info } = await page.evaluate(
    async ([weights, x]) => {
      delete Atomics.waitAsync;
      const ffn = await (await load('swiglu')).createFFN({ weights, threads: 3 });
      return { y: await ffn.forward(x), info: ffn.info };
    },
    [weights, x],
  );
  forwardCheck(weights, x)(y);
  expect(info).toMatchObject({ threads: 1, fallbackReason: expect.stringContaining('need Atomics.waitAsync') });
  expect(page.workers()).toEqual([]);
});
