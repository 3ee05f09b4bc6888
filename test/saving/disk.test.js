import {
  chmodSync,
  linkSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  statSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';
import { describe, expect, test } from 'vitest';
import { saveFile } from '../../dist/checkpoint/saving/output.js';
import { CheckpointError, createFFN, listFFNs, loadFFN, saveFFN, serializeFFN } from '../../dist/index.js';
import { copyOf, fixture, folderWith } from '../checkpoint/files.js';
import { fromRoot, outputOf, spawn } from '../support/process.js';
import { randomWeights } from '../support/random.js';
import { withNote } from './files.js';

const isPosix = process.platform !== 'win32';
const [narrow, wide] = [await createFFN({ dModel: 4 }), await createFFN({ dModel: 8 })];
const widthIn = async (path) => (await listFFNs(path))[0].dModel;

async function earlierSave() {
  const folder = folderWith();
  const path = join(folder, 'layer.safetensors');
  await saveFFN(narrow, path);
  return { folder, path };
}

test.each(['couche é 層.safetensors', `${'n'.repeat(240)}.safetensors`])(
  'the file holds the bytes: %#',
  async (name) => {
    const folder = folderWith();
    await saveFFN(wide, pathToFileURL(join(folder, name)), { dtype: 'bf16' });
    expect(readdirSync(folder)).toEqual([name]);
    expect(readFileSync(join(folder, name)).equals(await serializeFFN(wide, { dtype: 'bf16' }))).toBe(true);
  },
);

describe('what is replaced', () => {
  test('an earlier save, even the one that the layer came from, and an empty file', async () => {
    const { path } = await earlierSave();
    await saveFFN(await loadFFN(path), path);
    await saveFFN(wide, path);
    expect(await widthIn(path)).toBe(8);
    writeFileSync(path, '');
    await saveFFN(narrow, path);
    expect(await widthIn(path)).toBe(4);
  });

  test('the model that the layer came from only with overwrite, under any name', async () => {
    const folder = copyOf('llama');
    const [model, twin] = ['model.safetensors', 'twin'].map((name) => join(folder, name));
    linkSync(model, twin);
    const layer = await loadFFN(folder, { layer: 1 });
    for (const path of [model, twin, join(folder, 'config.json')]) {
      const before = readFileSync(path);
      await expect(saveFFN(layer, path)).rejects.toThrow(/is not a layer that saveFFN wrote.*overwrite: true/);
      expect(readFileSync(path).equals(before)).toBe(true);
    }
    await saveFFN(layer, model, { overwrite: true });
    expect(await listFFNs(model)).toMatchObject([{ name: 'model.layers.1.mlp', layer: 1 }]);
  });

  test('not GGUF, a scrap, a later format or an optimiser', async () => {
    const bytes = await serializeFFN(narrow);
    const files = {
      gguf: readFileSync(fixture('llama.gguf')),
      scrap: 'abc',
      later: withNote(bytes, { version: 2 }),
      optimizer: withNote(bytes, { kind: 'optimizer' }),
    };
    const folder = folderWith(files);
    for (const name of Object.keys(files))
      await expect(saveFFN(wide, join(folder, name))).rejects.toThrow(CheckpointError);
    expect(readdirSync(folder).sort()).toEqual(Object.keys(files).sort());
  });

  test('not a file that appears during the save', async () => {
    const path = join(folderWith(), 'layer.safetensors');
    async function* chunks() {
      yield await serializeFFN(narrow);
      writeFileSync(path, 'theirs');
    }
    await expect(saveFile(path, { kind: 'layer', overwrite: false }, chunks())).rejects.toThrow(CheckpointError);
    expect(readFileSync(path, 'utf8')).toBe('theirs');
  });

  test('never a folder', async () => {
    const folder = folderWith();
    await expect(saveFFN(wide, folder, { overwrite: true })).rejects.toThrow(/path must name a regular file/);
    await expect(saveFFN(wide, join(folder, 'new/'))).rejects.toThrow(/path must name a regular file/);
    await expect(saveFFN(wide, join(folder, 'new', 'a'))).rejects.toThrow(/path must be in a folder that exists/);
  });

  test.runIf(isPosix)("a link's target, and not the link, whether or not it exists yet", async () => {
    const folder = folderWith();
    mkdirSync(join(folder, 'runs'));
    const link = join(folder, 'latest');
    symlinkSync('runs/1.safetensors', link);
    for (const layer of [narrow, wide]) {
      await saveFFN(layer, link);
      expect(lstatSync(link).isSymbolicLink()).toBe(true);
      expect(await widthIn(join(folder, 'runs/1.safetensors'))).toBe(layer.dModel);
    }
  });

  test.runIf(isPosix)('a private file stays private, and a shared one shared', async () => {
    const { path } = await earlierSave();
    for (const mode of [0o600, 0o666]) {
      chmodSync(path, mode);
      await saveFFN(wide, path);
      expect(statSync(path).mode & 0o777).toBe(mode);
    }
  });
});

describe('the old file outlasts', () => {
  const program = (request) => [fromRoot('test/support/programs/save.js'), JSON.stringify(request)];

  test('a failure', async () => {
    const { folder, path } = await earlierSave();
    const weights = randomWeights(8, 8);
    weights.down.data[63] = 1e9;
    await expect(saveFFN(await createFFN({ weights }), path, { dtype: 'f16' })).rejects.toThrow(RangeError);
    expect(await widthIn(path)).toBe(4);
    expect(readdirSync(folder)).toEqual(['layer.safetensors']);
  });

  test.runIf(isPosix).each(['layer', 'optimizer'])('a disk that takes no more of a %s', async (kind) => {
    const { folder, path } = await earlierSave();
    const limited = ['-c', 'ulimit -f 2000 && exec "$@"', 'sh', process.execPath, ...program({ path, kind })];
    expect(outputOf(spawn('sh', limited))).toBe('EFBIG\n');
    expect(await widthIn(path)).toBe(4);
    expect(readdirSync(folder)).toEqual(['layer.safetensors']);
  });

  test('a killed process, whose leavings are not taken for a checkpoint', async () => {
    const { folder, path } = await earlierSave();
    expect(spawn(process.execPath, program({ path, killed: true })).status).not.toBe(0);
    expect(readdirSync(folder)).toHaveLength(2);
    expect(await widthIn(folder)).toBe(4);
  });
});

test("a save removes what a killed one left an hour ago, and nothing of anyone else's", async () => {
  const [abandoned, recent] = ['0123abcd', '4567cdef'].map((suffix) => `layer.safetensors.${suffix}.partial`);
  const others = ['other.safetensors.0123abcd.partial', 'layer.safetensors.partial'];
  const folder = folderWith(Object.fromEntries([abandoned, recent, ...others].map((name) => [name, 'bytes'])));
  const longAgo = new Date(Date.now() - 3_700_000);
  for (const name of [abandoned, ...others]) utimesSync(join(folder, name), longAgo, longAgo);
  await saveFFN(narrow, join(folder, 'layer.safetensors'));
  expect(readdirSync(folder).sort()).toEqual(['layer.safetensors', recent, ...others].sort());
});

test('saves to one path at the same time leave one of them whole', async () => {
  const { folder, path } = await earlierSave();
  await Promise.all([narrow, wide, narrow, wide].map((layer) => saveFFN(layer, path)));
  expect([4, 8]).toContain((await loadFFN(path)).dModel);
  expect(readdirSync(folder)).toHaveLength(1);
});

test.runIf(isPosix)('a file that is replaced while it is being opened is read whole', async () => {
  const { folder, path } = await earlierSave();
  const files = [await serializeFFN(wide), await serializeFFN(narrow)];
  let reading = true;
  async function keepReplacing() {
    for (let turn = 0; reading; turn++) {
      writeFileSync(join(folder, 'next'), files[turn % 2]);
      renameSync(join(folder, 'next'), path);
      await nextTurn();
    }
  }
  const replacing = keepReplacing();
  try {
    for (let round = 0; round < 20; round++) expect(files).toContainEqual(await serializeFFN(await loadFFN(path)));
  } finally {
    reading = false;
    await replacing;
  }
});

test.each([
  [undefined, {}, /path must be a file's path or a file: URL, got undefined/],
  ['', {}, /path must be/],
  [new URL('data:,'), {}, /path must be/],
  ['layer.gguf', {}, /must not end in .gguf, since the file is safetensors/],
  ['unused', { overwrite: 'yes' }, /overwrite must be a boolean/],
])('the path %s with %j is refused', async (path, options, message) => {
  await expect(saveFFN(narrow, path, options)).rejects.toThrow(message);
});
