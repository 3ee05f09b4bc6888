import { expect, test } from 'vitest';
import { loadFFN } from '../../dist/index.js';
import { fixture } from './files.js';

test('a config may be a proxy, and is copied when the call is made', async () => {
  const config = new Proxy({ hidden_act: 'relu' }, {});
  const loading = loadFFN(fixture('llama'), { layer: 0, config });
  config.hidden_act = 'gelu';
  expect((await loading).variant).toBe('reglu');
});

test('an infinite setting is refused, and not taken for an unset one', async () => {
  const loading = loadFFN(fixture('gpt_oss'), { layer: 0, config: { swiglu_limit: Infinity } });
  await expect(loading).rejects.toThrow(/swiglu_limit must be a positive number.*got 'Infinity'/);
});

test("a layer's number may be given in digits", async () => {
  const [asText, asNumber] = await Promise.all(['1', 1].map((layer) => loadFFN(fixture('llama'), { layer })));
  expect(await asText.weights()).toEqual(await asNumber.weights());
});
