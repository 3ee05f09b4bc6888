import { linkSync, lstatSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { writeWhole } from '../../dist/checkpoint/saving/whole-file.js';
import { readNpy } from '../../dist/cli/npy.js';
import { createFFN } from '../../dist/index.js';
import { expectSameBits, forwardCheck } from '../support/compare.js';
import { npyBytes, safetensorsBytes, writeLlama } from '../support/files.js';
import { outputOf, swiglu, swigluJson, temporaryFolder } from '../support/process.js';
import { randomMatrix, randomValues } from '../support/random.js';

const x = randomValues(6 * 40, 1);

/** A folder with a model and an input, and the arguments that run layer 1 on it. */
function workspace(config) {
  const folder = temporaryFolder();
  const path = (name) => join(folder, name);
  writeFileSync(path('x.npy'), npyBytes(x, '2, 3, 40'));
  const files = ['--input', path('x.npy'), '--output', path('y.npy')];
  const result = () => readNpy(path('y.npy'));
  return {
    folder,
    path,
    files,
    result,
    layers: writeLlama(folder, config),
    args: ['run', folder, '--layer', '1', ...files],
  };
}

const failure = (status, message) => ({ status, stdout: '', stderr: expect.stringMatching(message) });

test('with no arguments it compares a ReLU and a SwiGLU block', () => {
  const text = outputOf(swiglu('run'));
  expect(text).toMatch(/^relu +\[4, 512] +2048 +\[4, 512] +2,097,152 .* ms$/m);
  expect(text).toMatch(/^swiglu +\[4, 512] +1365 +\[4, 512] +2,096,640 .* ms$/m);
  expect(text).toMatch(/back end, (avx|neon|simd128)/);
});

test("it runs a checkpoint's layer, and keeps the input's shape", async () => {
  const { args, layers, result } = workspace();
  expect(swigluJson(...args)).toMatchObject({ variant: 'swiglu', layer: 1, shape: [2, 3, 40], parameterCount: 7680 });
  const { data, dims } = await result();
  expect(dims).toEqual([2, 3, 40]);
  forwardCheck(layers[1], x)(data);
});

test('the flags reach the layer', async () => {
  const { args, layers, result } = workspace();
  const options = {
    variant: 'swiglu-clamped',
    beta: 0.5,
    limit: 1,
    dtype: 'q8_0',
    compute: 'f32',
    backend: 'wasm',
    threads: 3,
  };
  const { info } = swigluJson(...args, ...Object.entries(options).map(([name, value]) => `--${name}=${value}`));
  expect(info).toMatchObject({ backend: 'wasm', compute: 'f32', threads: 3 });
  expectSameBits((await result()).data, (await createFFN({ weights: layers[1], ...options })).forwardSync(x));
});

test('tensor names open a model that is not recognised', async () => {
  const { path, files, layers, result } = workspace();
  const { gate, up, down } = layers[0];
  const both = { data: Float32Array.of(...up.data, ...gate.data), dims: [128, 40] };
  writeFileSync(path('other.safetensors'), safetensorsBytes({ 'a.weight': both, 'b.weight': down }));
  const names = ['--gate-up', 'a.weight', '--split', 'gate-last', '--down', 'b.weight'];
  outputOf(swiglu('run', path('other.safetensors'), ...names, '--variant', 'geglu', ...files));
  forwardCheck(layers[0], x, { variant: 'geglu' })((await result()).data);
});

test('--config replaces a setting', () => {
  expect(swigluJson(...workspace().args, '--config', '{"hidden_act": "relu"}').variant).toBe('reglu');
});

test("without a checkpoint, a seeded block takes the input's width", async () => {
  const { path, files, result } = workspace();
  writeFileSync(path('x.npy'), npyBytes(x, '240,'));
  outputOf(swiglu('run', ...files));
  expect(await result()).toEqual({ data: (await createFFN({ dModel: 240 })).forwardSync(x), dims: [240] });
});

test('without an input, seeded tokens are run', () => {
  expect(swigluJson('run', workspace().folder, '--layer', 'model.layers.0', '--tokens', '7').shape).toEqual([7, 40]);
});

test('an earlier result is replaced, through its link, and nothing is left beside it', async () => {
  const { folder, path, args, result } = workspace();
  writeFileSync(path('old.npy'), npyBytes(x, '240,'));
  symlinkSync(path('old.npy'), path('y.npy'));
  const before = readdirSync(folder);
  outputOf(swiglu(...args));
  expect((await result()).dims).toEqual([2, 3, 40]);
  expect(lstatSync(path('y.npy')).isSymbolicLink()).toBe(true);
  expect(readdirSync(folder)).toEqual(before);
});

test('the output never replaces the input or a file of the checkpoint', () => {
  const { folder, path, args } = workspace();
  linkSync(path('x.npy'), path('hard.npy'));
  symlinkSync(path('model.safetensors'), path('soft.npy'));
  const contents = () => readdirSync(folder).map((name) => [name, readFileSync(path(name), 'base64')]);
  const before = contents();
  const reasons = {
    'hard.npy': /is the input/,
    'soft.npy': /not a \.npy/,
    'config.json': /not a \.npy/,
    '.': /not a \.npy/,
    'no/y.npy': /does not exist/,
  };
  for (const [name, reason] of Object.entries(reasons)) {
    expect(swiglu(...args, '--output', path(name)), name).toMatchObject(failure(2, reason));
  }
  expect(contents()).toEqual(before);
});

test('a write that fails leaves the old file whole', async () => {
  const folder = temporaryFolder();
  writeFileSync(join(folder, 'y.npy'), 'old');
  function* parts() {
    yield Buffer.from('new');
    throw new Error('the disk is full');
  }
  await expect(writeWhole(join(folder, 'y.npy'), parts())).rejects.toThrow('the disk is full');
  expect(readdirSync(folder)).toEqual(['y.npy']);
  expect(readFileSync(join(folder, 'y.npy'), 'utf8')).toBe('old');
});

test('a bad file exits with 1 and one line', () => {
  const { folder, path, args } = workspace();
  expect(swiglu('run', path('missing.gguf'))).toMatchObject(failure(1, /^error: .*missing\.gguf.*\n$/));
  writeFileSync(path('x.npy'), npyBytes(randomMatrix(40, 6, 1).data, '40, 6'));
  expect(swiglu(...args)).toMatchObject(failure(1, /^error: .*last axis of 40.*\[40, 6]\n$/));
  expect(readdirSync(folder)).not.toContain('y.npy');
});

test('text from a file cannot drive the terminal', () => {
  const { path, args } = workspace();
  writeFileSync(path('x.npy'), npyBytes(x, '240,', { descr: '\x1b[2J\x9b' }));
  const { status, stdout, stderr } = swiglu(...args, '--json');
  expect(status).toBe(1);
  expect((stdout + stderr).replaceAll('\n', '')).not.toMatch(/\p{Cc}/u);
  expect(JSON.parse(stdout).error.message).toContain('\\u{1b}[2J');
});

test.each([
  [['run', '--threads', '0'], /--threads/],
  [['run', '--variant', 'silu'], /swiglu, geglu/],
  [['run', '--variant', 'reglu', '--beta', '2'], /beta/],
  [['run', '--layer', '3'], /need a checkpoint/],
  [['walk'], /unknown command/],
  [[], /Usage: swiglu/],
])('%j is a usage error', (args, message) => {
  expect(swiglu(...args)).toMatchObject(failure(2, message));
});

test('--help and --version succeed', () => {
  expect(outputOf(swiglu('--help'))).toMatch(/run .*inspect .*plan .*bench /s);
  expect(outputOf(swiglu('run', '--help'))).toMatch(/--input.*--json/s);
  expect(outputOf(swiglu('--version'))).toMatch(/^\d+\.\d+\.\d+\n$/);
});
