// What huggingface_hub's users expect of names, variables and refusals. The Hub here is a server on loopback.

import { cpSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, describe, expect, test, vi } from 'vitest';
import { loadFFN } from '../../dist/index.js';
import { asCheckpoint, expectLogitsOf, open } from '../model/fixtures.js';
import { editJson, expectRefusal, expectSameAs, fixture, folderWith } from './files.js';
import { isolateFromHub, serve } from './server.js';

const COMMIT = '0123456789'.repeat(4);

let home;
beforeEach(() => {
  home = isolateFromHub();
});

async function serveHub(folder, options) {
  const hub = await serve(folder, { under: '/owner/name/resolve/main/', ...options });
  vi.stubEnv('HF_ENDPOINT', hub.url);
  return hub;
}

const hangUp = (request) => request.socket.destroy();

/** Returns a cache that has these fixtures under a revision. */
function cacheOf(name, { revision = 'main', commit = COMMIT, cache = folderWith(), filter } = {}) {
  const repository = join(cache, 'models--owner--name');
  cpSync(folderWith({ [revision]: commit }), join(repository, 'refs'), { recursive: true });
  cpSync(fixture(name), join(repository, 'snapshots', commit), { recursive: true, filter });
  return cache;
}

describe.each([
  ['hf:owner/name@refs/pr/3', 'refs/pr/3'],
  ['hf://models/owner/name@refs/pr/3/model.safetensors', 'refs/pr/3'],
  ['hf://owner/name@feature%2Fv1+x', 'feature/v1+x'],
])('%s', (source, revision) => {
  test('is asked for with its revision escaped', async () => {
    const hub = await serveHub(fixture('gemma'), { under: `/owner/name/resolve/${revision}/` });
    await expectSameAs('gemma', source);
    expect(hub.requests.slice(0, 2).map(({ url }) => url)).toEqual([
      `/api/models/owner/name/revision/${encodeURIComponent(revision)}`,
      `/owner/name/resolve/${encodeURIComponent(revision)}/model.safetensors`,
    ]);
  });

  test('is found in the cache', async () => {
    await serveHub(folderWith(), { intercept: hangUp });
    cacheOf('gemma', { revision, commit: 'a'.repeat(64), cache: join(home, 'hub') });
    await expectSameAs('gemma', source);
  });
});

test.each(['hf:name', 'hf://datasets/owner/name', 'hf:owner/name@..%2F..', 'hf:owner/name/../other'])(
  '%s is refused',
  async (source) => {
    const hub = await serveHub(folderWith());
    await expect(loadFFN(source)).rejects.toThrow("source must be a model, as 'hf:owner/name");
    expect(hub.requests).toEqual([]);
  },
);

test('a push during a load does not mix the files of two commits', async () => {
  const commits = folderWith();
  cpSync(fixture('gemma'), join(commits, COMMIT), { recursive: true });
  cpSync(fixture('gemma'), join(commits, 'main'), { recursive: true });
  function intercept({ url }, response) {
    if (url.startsWith('/api/')) return response.end(JSON.stringify({ sha: COMMIT }));
    if (url.endsWith('/model.safetensors')) {
      editJson(join(commits, 'main', 'config.json'), (config) => ({ ...config, hidden_activation: 'relu' }));
    }
  }
  await serveHub(commits, { under: '/owner/name/resolve/', intercept });
  await expectSameAs('gemma', 'hf:owner/name');
});

test('a folder of a repository is read from the Hub or the cache', async () => {
  const siblings = ['gemma.gguf', 'llama-split/llama-00001-of-00003.gguf'].map((rfilename) => ({ rfilename }));
  const intercept = ({ url }, response) => url.startsWith('/api/') && response.end(JSON.stringify({ siblings }));
  const hub = await serveHub(fixture(), { intercept });
  await expectSameAs('llama', 'hf:owner/name/llama-split/', { layer: 1 });
  cacheOf('', { cache: join(home, 'hub') });
  hub.requests.length = 0;
  await expectSameAs('gemma', 'hf:owner/name/gemma/');
  expect(hub.requests).toEqual([]);
});

test.each([
  ['HUGGINGFACE_HUB_CACHE', '~/store', 'store'],
  ['HF_HUB_CACHE', '$HOME/store', 'store'],
  ['HF_HOME', '~/store', 'store/hub'],
  ['XDG_CACHE_HOME', '~', 'huggingface/hub'],
])('%s=%s leads to the cache', async (variable, value, place) => {
  await serveHub(folderWith(), { intercept: hangUp });
  const user = folderWith();
  for (const name of ['HOME', 'USERPROFILE']) vi.stubEnv(name, user);
  vi.stubEnv('HF_HOME', undefined);
  vi.stubEnv(variable, value);
  cacheOf('gemma', { cache: join(user, place) });
  await expectSameAs('gemma', 'hf:owner/name');
});

test('a cached model with no generation_config.json loads when the Hub is out of reach', async () => {
  await serveHub(folderWith(), { intercept: hangUp });
  cacheOf(asCheckpoint('llama'), { cache: join(home, 'hub'), filter: (path) => !path.includes('generation_') });
  await expectLogitsOf('llama', await open('hf:owner/name'));
});

test('TRANSFORMERS_OFFLINE stops every request', async () => {
  const hub = await serveHub(fixture('gemma'));
  vi.stubEnv('TRANSFORMERS_OFFLINE', '1');
  await expectRefusal('hf:owner/name', {}, /not in the Hugging Face cache/);
  expect(hub.requests).toEqual([]);
});

test('HF_HUB_DOWNLOAD_TIMEOUT sets how long a silence may last', async () => {
  const hub = await serveHub(fixture('gemma'), { intercept: (_request, _response, number) => number === 1 });
  vi.stubEnv('HF_HUB_DOWNLOAD_TIMEOUT', '1');
  await expectSameAs('gemma', 'hf:owner/name', { signal: AbortSignal.timeout(25_000) });
  expect(hub.requests[1].path).toBe(hub.requests[0].path);
});

test.each([
  ['the saved token', () => ({}), 'Bearer saved'],
  [
    'the token at HF_TOKEN_PATH',
    () => ({ HF_TOKEN_PATH: join(folderWith({ other: 'moved' }), 'other') }),
    'Bearer moved',
  ],
  ['the older variable', () => ({ HUGGING_FACE_HUB_TOKEN: 'older' }), 'Bearer older'],
  ['HF_TOKEN before the others', () => ({ HF_TOKEN: 'newer', HUGGING_FACE_HUB_TOKEN: 'older' }), 'Bearer newer'],
  ['no token if told so', () => ({ HF_TOKEN: 'newer', HF_HUB_DISABLE_IMPLICIT_TOKEN: 'true' }), undefined],
])('the Hub alone is sent %s', async (_, variables, expected) => {
  writeFileSync(join(home, 'token'), 'saved\r\n');
  for (const [name, value] of Object.entries(variables())) vi.stubEnv(name, value);
  const [hub, other] = [await serveHub(fixture('gemma')), await serve(fixture('gemma'))];
  await expectSameAs('gemma', 'hf:owner/name');
  await expectSameAs('gemma', `${other.url}/`);
  expect([hub, other].map(({ requests }) => requests[0].headers.authorization)).toEqual([expected, undefined]);
});

test.each([
  [404, { 'x-error-code': 'RevisionNotFound' }, /no such branch, tag or commit/],
  [404, { 'x-error-code': 'RepoNotFound' }, /Check the name/],
  [403, { 'x-error-code': 'GatedRepo' }, /gated. Ask for access/],
  [401, { 'x-error-message': 'Invalid credentials' }, /It says 'Invalid credentials'.*HF_TOKEN/],
])('HTTP %i with %j is explained', async (status, headers, message) => {
  await serveHub(folderWith(), { intercept: (_, response) => response.writeHead(status, headers).end() });
  await expectRefusal('hf:owner/name/model.gguf', {}, message);
});
