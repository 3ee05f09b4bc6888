import {
  appendFileSync,
  cpSync,
  existsSync,
  mkdirSync,
  openAsBlob,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { beforeEach, describe, expect, test, vi } from 'vitest';
import { listFFNs, loadFFN } from '../../dist/index.js';
import { copyOf, expectRefusal, expectSameAs, fixture, folderWith, gguf, tensorsOf, withHeader } from './files.js';
import { isolateFromHub, serve } from './server.js';

beforeEach(() => void isolateFromHub());

const filesOf = (name) => readdirSync(fixture(name)).map((file) => new File([readFileSync(fixture(name, file))], file));

describe('the same layer from', () => {
  const file = fixture('llama.gguf');
  const shards = readdirSync(fixture('llama-sharded')).filter((name) => name.endsWith('.safetensors'));
  test.each([
    ['a file beside its config', () => fixture('llama', 'model.safetensors')],
    ['a file URL', () => pathToFileURL(file)],
    ['a file URL as text', () => pathToFileURL(file).href],
    ['an index', () => fixture('llama-sharded', 'model.safetensors.index.json')],
    ['any one shard', () => fixture('llama-sharded', shards[0])],
    ['any one GGUF part', () => fixture('llama-split', 'llama-00002-of-00003.gguf')],
    ['a folder with one GGUF file', () => folderWith({ 'a b.gguf': readFileSync(file), '._a b.gguf': 'twin' })],
    ['a folder with a projector too', () => folderWith({ 'a.gguf': readFileSync(file), 'mmproj-a.gguf': '' })],
    ['bytes at an odd offset', () => Buffer.concat([Buffer.of(0), readFileSync(file)]).subarray(1)],
    ['an ArrayBuffer', () => new Blob([readFileSync(file)]).arrayBuffer()],
    ['a Blob', () => new Blob([readFileSync(file)])],
    ['one File of any name', () => [new File([readFileSync(file)], 'download')]],
    ["a folder's Files", () => filesOf('llama-sharded')],
    ["GGUF parts' Files", () => filesOf('llama-split')],
    ['a Blob on disk', () => openAsBlob(file)],
  ])('%s', async (_, source) => expectSameAs('llama', await source(), { layer: 1 }));
});

describe('the Hugging Face cache', () => {
  const commit = '0123456789'.repeat(4);

  function cacheOf(name) {
    const cache = folderWith({ 'models--owner--name/refs/main': commit });
    const repository = join(cache, 'models--owner--name');
    const snapshot = join(repository, 'snapshots', commit);
    mkdirSync(snapshot, { recursive: true });
    readdirSync(fixture(name)).forEach((file, blob) => {
      cpSync(fixture(name, file), join(repository, 'blobs', `${blob}`));
      symlinkSync(`../../blobs/${blob}`, join(snapshot, file));
    });
    vi.stubEnv('HF_HUB_CACHE', cache);
    return { repository, snapshot };
  }

  test('is read through its links, and with no request', async () => {
    const hub = await serve(folderWith());
    vi.stubEnv('HF_ENDPOINT', hub.url);
    const { repository, snapshot } = cacheOf('llama-sharded');
    for (const source of [repository, snapshot, join(snapshot, 'model.safetensors.index.json'), 'hf:owner/name']) {
      await expectSameAs('llama', source, { layer: 1 });
    }
    expect(hub.requests).toEqual([]);
  });

  async function deadHub() {
    const hub = await serve(folderWith(), { intercept: (request) => request.socket.destroy() });
    vi.stubEnv('HF_ENDPOINT', hub.url);
    return hub;
  }

  function cacheOfFile(name, savedAs) {
    const cache = folderWith({
      'models--owner--name/refs/main': commit,
      [`models--owner--name/snapshots/${commit}/${savedAs}`]: readFileSync(fixture(name)),
    });
    vi.stubEnv('HF_HUB_CACHE', cache);
    return join(cache, 'models--owner--name');
  }

  test('serves its only GGUF file with no request', async () => {
    const hub = await deadHub();
    cacheOfFile('llama.gguf', 'q.gguf');
    await expectSameAs('llama', 'hf:owner/name', { layer: 1 });
    expect(hub.requests).toEqual([]);
  });

  test('serves a model that has no config when the Hub is out of reach, or has said so before', async () => {
    const hub = await deadHub();
    const absent = join(cacheOfFile('yoloe.safetensors', 'model.safetensors'), '.no_exist', commit);
    expect(await listFFNs('hf:owner/name')).toHaveLength(1);
    hub.requests.length = 0;
    mkdirSync(absent, { recursive: true });
    writeFileSync(join(absent, 'config.json'), '');
    expect(await listFFNs('hf:owner/name')).toHaveLength(1);
    expect(hub.requests).toEqual([]);
  });

  test('is all that is read under HF_HUB_OFFLINE', async () => {
    const hub = await deadHub();
    vi.stubEnv('HF_HUB_OFFLINE', '1');
    cacheOfFile('yoloe.safetensors', 'model.safetensors');
    expect(await listFFNs('hf:owner/name')).toHaveLength(1);
    for (const source of ['hf:owner/other', 'hf:owner/name/other.gguf'])
      await expectRefusal(source, {}, /HF_HUB_OFFLINE/);
    expect(hub.requests).toEqual([]);
  });

  test('is completed from the same commit', async () => {
    const hub = await serve(fixture('gemma'), { under: `/owner/name/resolve/${commit}/` });
    vi.stubEnv('HF_ENDPOINT', hub.url);
    rmSync(join(cacheOf('gemma').snapshot, 'config.json'));
    await expectSameAs('gemma', 'hf:owner/name');
    expect(hub.requests).toHaveLength(1);
  });
});

describe('a sparse file of 100 GB', () => {
  const FILLER = 100e9;
  const layer = Object.entries(tensorsOf('llama')).filter(([name]) => name.includes('layers.0.mlp'));
  const layerBytes = 3 * 32 * 40 * 4;

  function safetensorsHeader() {
    const header = { filler: { dtype: 'U8', shape: [FILLER], data_offsets: [0, FILLER] } };
    layer.forEach(([name, { dtype, shape, bytes }], i) => {
      header[name] = { dtype, shape, data_offsets: [i, i + 1].map((n) => FILLER + n * bytes.length) };
    });
    return withHeader(header);
  }

  function ggufHeader() {
    const tensors = layer.map(([name, { shape }]) => [`blk.0.ffn_${/(\w+)_proj/.exec(name)[1]}.weight`, shape]);
    const header = gguf(
      { 'general.architecture': 'llama' },
      Object.fromEntries(tensors.map(([name, shape]) => [name, { shape, bytes: Buffer.alloc(0) }])),
    );
    tensors.forEach(([name], i) => {
      const offsetAt = header.indexOf(name) + name.length + 4 + 2 * 8 + 4;
      header.writeBigUInt64LE(BigInt(FILLER + (i * layerBytes) / 3), offsetAt);
    });
    return header;
  }

  // Other file systems may fill the hole, and Linux counts what a process reads.
  test.runIf(existsSync('/proc/self/io')).each([
    ['model.safetensors', safetensorsHeader],
    ['model.gguf', ggufHeader],
  ])('%s costs only its header and the layer', async (name, makeHeader) => {
    const header = makeHeader();
    const folder = folderWith({ [name]: header, 'config.json': { model_type: 'llama' } });
    truncateSync(join(folder, name), header.length + FILLER);
    appendFileSync(join(folder, name), Buffer.concat(layer.map(([, { bytes }]) => bytes)));
    const bytesRead = () => Number(/rchar: (\d+)/.exec(readFileSync('/proc/self/io', 'utf8'))[1]);
    // The first load also reads modules.
    await expectSameAs('llama', folder);
    const before = bytesRead();
    (await loadFFN(folder, { threads: 1 })).dispose();
    expect(bytesRead() - before).toBeLessThan(layerBytes + 32_768);

    const server = await serve(folder);
    await expectSameAs('llama', `${server.url}/${name}`);
    expect(server.sent()).toBeLessThan(layerBytes + 70_000);
  });
});

describe('a long load', () => {
  test.each(['qwen2', 'gpt_oss', 'gpt_oss-mxfp4', 'fp8-stacked', 'palm.safetensors'])(
    'of %s reports progress',
    async (name) => {
      const reports = [];
      await loadFFN(fixture(name), { onProgress: (progress) => reports.push(progress) });
      const loaded = reports.map((report) => report.loaded);
      expect(loaded.length).toBeGreaterThan(2);
      expect(loaded).toEqual([...new Set(loaded)].sort((a, b) => a - b));
      expect([loaded[0], new Set(reports.map(({ total }) => total))]).toEqual([0, new Set([loaded.at(-1)])]);
    },
  );

  test("stops with the signal's reason", async () => {
    const reason = new Error('enough');
    await expect(listFFNs(fixture('qwen2'), { signal: AbortSignal.abort(reason) })).rejects.toBe(reason);
    const controller = new AbortController();
    const onProgress = vi.fn(({ loaded }) => loaded > 0 && controller.abort(reason));
    await expect(loadFFN(fixture('olmoe'), { signal: controller.signal, onProgress })).rejects.toBe(reason);
    expect(onProgress.mock.calls.length).toBeLessThan(5);
  });

  test('notices a file that shrinks', () => {
    const file = join(copyOf('qwen2'), 'model.safetensors');
    return expectRefusal(file, { onProgress: () => truncateSync(file, 100) }, /cut off while/);
  });

  test.runIf(existsSync('/proc/self/fd'))('leaves no file open, whether or not it succeeds', async () => {
    const load = () =>
      Promise.allSettled([0, 9].map((layer) => loadFFN(fixture('llama-sharded'), { layer, threads: 1 })));
    await load();
    const before = readdirSync('/proc/self/fd').length;
    await load();
    expect(readdirSync('/proc/self/fd').length).toBeLessThanOrEqual(before);
  });
});
