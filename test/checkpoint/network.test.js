import { readFileSync } from 'node:fs';
import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { listFFNs, loadFFN } from '../../dist/index.js';
import { expectSameBits } from '../support/compare.js';
import { randomValues } from '../support/random.js';
import { expectRefusal, expectSameAs, fixture, folderWith, safetensors, withTensors, zeros } from './files.js';
import { isolateFromHub, serve } from './server.js';

const TOKEN = 'hf_madeUpForThisTest';

beforeEach(() => {
  isolateFromHub();
  vi.stubEnv('HF_TOKEN', TOKEN);
});
afterEach(() => vi.unstubAllEnvs());

/** The padding puts the layer beyond what the first request brings. A numeric name comes first in the file. */
async function serveModel(options) {
  const server = await serve(withTensors('gemma', { 0: zeros(50_000) }), options);
  return { ...server, model: `${server.url}/model.safetensors` };
}

async function serveHub(folder, options) {
  const hub = await serve(folder, { under: '/mirror/owner/name/resolve/main/', ...options });
  vi.stubEnv('HF_ENDPOINT', `${hub.url}/mirror`);
  return hub;
}

const tokensSentTo = ({ requests }) => [...new Set(requests.map(({ headers }) => headers.authorization))];

describe('a URL', () => {
  test.each(['llama-sharded/', 'llama/model.safetensors?signature=1', 'llama-split/llama-00001-of-00003.gguf'])(
    '%s',
    async (path) => expectSameAs('llama', `${(await serve(fixture())).url}/${path}`, { layer: 1 }),
  );

  test("opens only the layer's own shards", async () => {
    const { weight_map: shards } = JSON.parse(readFileSync(fixture('llama-sharded', 'model.safetensors.index.json')));
    const server = await serve(fixture('llama-sharded'));
    await loadFFN(new URL(server.url), { layer: 1 });
    const needed = Object.keys(shards).filter((name) => name.includes('layers.1.mlp'));
    const opened = server.requests.map(({ path }) => path).filter((path) => path.includes('-of-'));
    expect(new Set(opened)).toEqual(new Set(needed.map((name) => `/${shards[name]}`)));
  });

  test.each(['gate-first', 'interleaved'])('brings a large %s matrix once, in a few requests', async (split) => {
    const matrix = (rows, columns, seed) => ({
      dtype: 'F32',
      shape: [rows, columns],
      bytes: Buffer.from(randomValues(rows * columns, seed).buffer),
    });
    const file = safetensors({ fused: matrix(5000, 1000, 1), down: matrix(1000, 2500, 2), other: zeros(1e6) });
    const server = await serve(folderWith({ 'model.safetensors': file }));
    const options = { tensors: { gateUp: 'fused', down: 'down', split }, variant: 'swiglu' };
    const [remote, local] = [await loadFFN(`${server.url}/`, options), await loadFFN(file, options)];
    const x = randomValues(1000, 3);
    expectSameBits(await remote.forward(x), await local.forward(x));
    expect(server.sent()).toBeLessThan(30e6 + 70_000);
    expect(server.requests.length).toBeLessThan(10);
  });

  test('with escapes that are not UTF-8, or broken', async () => {
    const intercept = (_, response) => response.end(readFileSync(fixture('gemma.gguf')));
    await expectSameAs('gemma', `${(await serve(folderWith(), { intercept })).url}/caf%E9 100%.gguf`);
    await expect(loadFFN('http://')).rejects.toThrow('source must be a valid URL');
  });

  test('on a server that ignores ranges is downloaded once', async () => {
    const server = await serveModel({ ranges: false });
    await expectSameAs('gemma', server.model);
    expect(server.requests).toHaveLength(2);
  });

  test('on such a server is refused if it is large', async () => {
    const intercept = (_, response) => response.writeHead(200, { 'content-length': 2 ** 33 }).write('GGUF');
    await expectRefusal((await serveModel({ intercept })).model, {}, /over 256 MiB.*ignores range requests/);
  });

  test('that is signed needs no config, and its signature stays out of messages', async () => {
    const intercept = (request, response) => !request.url.endsWith('?secret') && response.writeHead(403).end();
    const { model } = await serveModel({ intercept });
    await expectSameAs('gemma', `${model}?secret`, { variant: 'geglu-tanh' });
    expect((await expectRefusal(`${model}?secret`, {}, /no config.json/)).message).not.toContain('secret');
  });
});

describe('a failing server', () => {
  const cut = (response) => {
    response.writeHead(206, { 'content-length': 999 }).write('abc', () => response.destroy());
    return true;
  };
  const status = (code, headers) => (response) => response.writeHead(code, headers).end();
  const range = (text, length, headers) => (response) =>
    response.writeHead(206, { 'content-range': text, ...headers }).end(Buffer.alloc(length));

  test.each([
    ['a cut connection', cut],
    ['429', status(429, { 'retry-after': '0' })],
    ['503', status(503)],
  ])('is asked again after %s', async (_, fail) => {
    const server = await serveModel({ intercept: (_request, response, number) => number % 2 && fail(response) });
    await expectSameAs('gemma', server.model);
  });

  test.each([
    ['cut connections', cut, /connection to .* failed/, 4],
    ['429', status(429), /HTTP 429.*try again later/, 4],
    ['429 with a long wait', status(429, { 'retry-after': '3600' }), /HTTP 429/, 1],
    ['429 until a date', status(429, { 'retry-after': new Date(Date.now() + 1e7).toUTCString() }), /HTTP 429/, 1],
    ["429 for the rest of the Hub's window", status(429, { ratelimit: '"resolvers";r=0;t=200' }), /HTTP 429/, 1],
    ['401', status(401), /HTTP 401/, 1],
    ['404', status(404), /model.safetensors answered with HTTP 404/, 1],
    ['an HTML page', (response) => response.end('<html>Sign in</html>'), /HTML page/, 1],
    ['other bytes', range('bytes 5-9/10', 5), /asked for bytes 0-/, 1],
    ['too few bytes', range('bytes 0-65535/99999', 5), /sent 5 bytes/, 1],
    ['endless redirects', status(302, { location: '/again' }), /redirect/, 84],
  ])('is given up on after %s', async (_, fail, message, mostRequests) => {
    const server = await serveModel({ intercept: (_request, response) => fail(response) });
    await expectRefusal(server.model, {}, message);
    expect(server.requests.length).toBeLessThanOrEqual(mostRequests);
  });

  test('is not trusted once the file has changed', async () => {
    const intercept = (_request, response, number) => void response.setHeader('etag', number < 3 ? '"old"' : '"new"');
    await expectRefusal((await serveModel({ intercept })).model, {}, /changed on its server/);
  });

  test.each([
    ['says nothing', () => true],
    ['asks for a wait', status(429, { 'retry-after': '25' })],
  ])('that %s does not hold up an abort', async (_, fail) => {
    const server = await serveModel({ intercept: (_request, response) => fail(response) });
    const signal = AbortSignal.timeout(100);
    const start = performance.now();
    expect(await loadFFN(server.model, { signal }).catch((error) => error)).toBe(signal.reason);
    expect(performance.now() - start).toBeLessThan(10_000);
  });
});

describe('hf:', () => {
  test('goes to HF_ENDPOINT with HF_TOKEN', async () => {
    const hub = await serveHub(fixture('llama-sharded'));
    await expectSameAs('llama', 'hf:owner/name', { layer: 1 });
    expect(tokensSentTo(hub)).toEqual([`Bearer ${TOKEN}`]);
  });

  test('takes a revision and a file in a folder', async () => {
    await serveHub(fixture(), { under: '/mirror/owner/name/resolve/v1.0/' });
    await expectSameAs('gemma', 'hf:owner/name@v1.0/gemma/model.safetensors');
  });

  test('sends the token to no other server, by a redirect or by a URL', async () => {
    const store = await serveModel();
    const intercept = (request, response) =>
      response.writeHead(302, { location: `${store.url}/${request.url.split('/').pop()}` }).end();
    const hub = await serveHub(folderWith(), { intercept });
    await expectSameAs('gemma', 'hf:owner/name');
    await expectSameAs('gemma', store.model);
    expect([tokensSentTo(hub), tokensSentTo(store)]).toEqual([[`Bearer ${TOKEN}`], [undefined]]);
  });

  test('says to set HF_TOKEN on 401, and never shows it', async () => {
    await serveHub(folderWith(), { intercept: (_, response) => response.writeHead(401).end() });
    expect((await expectRefusal('hf:owner/name', {}, /HTTP 401.*HF_TOKEN/)).message).not.toContain(TOKEN);
    vi.stubEnv('HF_TOKEN', `${TOKEN}\n${TOKEN}`);
    expect((await expectRefusal('hf:owner/name', {}, /HF_TOKEN.* must be/)).message).not.toContain(TOKEN);
  });

  test("looks through a repository's files when it has no usual one", async () => {
    let files = ['README.md', 'gemma.gguf'];
    const intercept = (request, response) =>
      request.url === '/mirror/api/models/owner/name/revision/main' &&
      response.end(JSON.stringify({ siblings: files.map((rfilename) => ({ rfilename })) }));
    await serveHub(fixture(), { intercept });
    expect(await listFFNs('hf:owner/name')).toHaveLength(1);
    files = ['gemma.gguf', 'qwen2.gguf'];
    await expectRefusal('hf:owner/name', {}, /hf:owner\/name holds several checkpoints/);
    files = ['pytorch_model.bin'];
    await expectRefusal('hf:owner/name', {}, /pickled/);
    await expectRefusal('hf:owner/other', {}, /HTTP 404/);
  });
});
