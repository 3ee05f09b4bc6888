import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { CheckpointError, createFFN, loadFFN, saveFFN, serializeFFN } from '../../dist/index.js';
import { AdamW, loadOptimizer, saveOptimizer, serializeOptimizer } from '../../dist/train/index.js';
import { fixture, folderWith, withHeader } from '../checkpoint/files.js';
import { fromRoot } from '../support/process.js';
import { randomValues, randomWeights } from '../support/random.js';
import { onEachBackend } from '../support/targets.js';
import { accumulate } from '../support/training.js';
import { parse, withNote } from './files.js';

const OPTIONS = { lr: 0.01, betas: [0.8, 0.9], eps: 1e-6, weightDecay: 0.2, clipNorm: 0.1 };
const BLOCKS = [
  { dModel: 20, dHidden: 45, bias: true, residual: true },
  { dModel: 20, dHidden: 33, variant: 'gelu' },
];

async function train(layers, optimizer, from, to) {
  for (let step = from; step < to; step++) {
    const x = randomValues(7 * 20, step);
    // The second layer misses some steps, so that the two counts differ.
    await accumulate(step % 3 ? layers : layers.slice(0, 1), optimizer, x, x.map(Math.sin));
    await optimizer.step();
  }
}

const everything = async (layers, optimizer) =>
  Buffer.concat(await Promise.all([serializeOptimizer(optimizer), ...layers.map((layer) => serializeFFN(layer))]));

for (const precision of [{}, { dtype: 'bf16', compute: 'bf16' }, { dtype: 'f16' }]) {
  onEachBackend(`a resumed run has the bits of an unbroken one: ${precision.dtype ?? 'f32'}`, async (target) => {
    const create = (seed) => Promise.all(BLOCKS.map((block) => target.createFFN({ ...block, ...precision, seed })));
    const folder = folderWith();
    const layers = await create(1);
    const optimizer = new AdamW(layers, OPTIONS);
    await train(layers, optimizer, 0, 5);
    for (const [i, layer] of layers.entries()) await saveFFN(layer, join(folder, `layer-${i}`));
    await saveOptimizer(optimizer, join(folder, 'optimizer'));
    await train(layers, optimizer, 5, 10);
    const unbroken = await everything(layers, optimizer);

    const options = { backend: target.backend };
    const loaded = await Promise.all([0, 1].map((i) => loadFFN(join(folder, `layer-${i}`), options)));
    // The optimiser's file has the master weights, so layers with other weights serve as well.
    for (const resumed of [loaded, await create(2)]) {
      const again = await loadOptimizer(resumed, join(folder, 'optimizer'));
      await train(resumed, again, 5, 10);
      expect((await everything(resumed, again)).equals(unbroken)).toBe(true);
    }
  });
}

test('a save has the weights of the moment at which it was called', async () => {
  const layer = await createFFN(BLOCKS[0]);
  const optimizer = new AdamW([layer], OPTIONS);
  const x = randomValues(20, 1);
  await accumulate([layer], optimizer, x, x);
  const before = await everything([layer], optimizer);
  const [during] = await Promise.all([everything([layer], optimizer), optimizer.step()]);
  expect(during.equals(before)).toBe(true);
  expect((await everything([layer], optimizer)).equals(before)).toBe(false);
});

test('format version 1 still opens', async () => {
  const layer = await createFFN({ dModel: 3, dHidden: 5, bias: true });
  const optimizer = await loadOptimizer([layer], fromRoot('test/fixtures/saved/optimizer-v1.safetensors'));
  const [master, mean, variance] = [0, 1, 2].map((seed) => randomWeights(3, 5, { bias: true, seed }));
  for (const part of Object.values(variance)) (part.data ?? part).set((part.data ?? part).map(Math.abs));
  expect(await optimizer.state()).toEqual({ options: OPTIONS, layers: [{ steps: 17, master, mean, variance }] });
  expect(await layer.weights()).toEqual(master);
});

test('an optimiser replaces only an optimiser, unless told to', async () => {
  const layer = await createFFN({ dModel: 4 });
  const optimizer = new AdamW([layer]);
  const path = join(folderWith(), 'saved.safetensors');
  await saveFFN(layer, path);
  await expect(saveOptimizer(optimizer, path)).rejects.toThrow(/is not an optimiser that saveOptimizer wrote/);
  await saveOptimizer(optimizer, path, { overwrite: true });
  await saveOptimizer(optimizer, path);
  expect(readFileSync(path).equals(await serializeOptimizer(optimizer))).toBe(true);
  await expect(serializeOptimizer(layer)).rejects.toThrow(/optimizer must be an AdamW/);
});

const block = { dModel: 4, dHidden: 6, bias: true };
const same = (bytes) => bytes;

const renaming = (from, to) => (bytes) => {
  const { metadata, entries, data } = parse(bytes);
  const renamed = Object.entries(entries).map(([name, entry]) => [name.replace(from, to), entry]);
  return withHeader({ __metadata__: metadata, ...Object.fromEntries(renamed) }, data);
};

function withNegativeVariance(bytes) {
  const file = Buffer.from(bytes);
  file.writeFloatLE(-1, parse(bytes).tensors['layers.0.variance.up'].start + 8);
  return file;
}

const swapUpAndDown = (_, part) => `mean.${part === 'up' ? 'down' : 'up'}`;

test.each([
  ['more layers', [block, block], same, RangeError, /must be the 1 that the optimiser was saved with, got 2/],
  ['another width', [{ ...block, dHidden: 7 }], same, RangeError, /must have gate 7 × 4.* got gate 6 × 4/],
  ['no biases', [{ ...block, bias: false }], same, RangeError, /got gate 6 × 4 with a bias/],
  ['no gate', [{ ...block, variant: 'relu' }], same, RangeError, /must have up 6 × 4.* got gate/],
  ['a model', [block], () => fixture('llama'), CheckpointError, /holds a checkpoint, not an optimiser/],
  ['a cut-off file', [block], (bytes) => bytes.subarray(0, -4), CheckpointError, /cut off/],
  ['a later version', [block], (bytes) => withNote(bytes, { version: 2 }), CheckpointError, /format version 2/],
  ['a renamed tensor', [block], renaming(/gate$/, 'w1'), CheckpointError, /no tensor named 'layers.0.master.w1'/],
  ['swapped tensors', [block], renaming(/mean.(up|down)/, swapUpAndDown), CheckpointError, /a moment of .*up 4 × 6/],
  ['a negative variance', [block], withNegativeVariance, CheckpointError, /variance.up must have no value below 0/],
  ['bad steps', [block], (bytes) => withNote(bytes, { steps: [-1] }), CheckpointError, /steps must be/],
  ['bad options', [block], (bytes) => withNote(bytes, { options: { lr: -1 } }), CheckpointError, /lr must be/],
])('loading is refused, and no weight changes: %s', async (_, blocks, sourceOf, type, message) => {
  const bytes = await serializeOptimizer(new AdamW([await createFFN({ ...block, seed: 1 })]));
  const layers = await Promise.all(blocks.map((options) => createFFN(options)));
  const before = await layers[0].weights();
  const error = await loadOptimizer(layers, sourceOf(bytes)).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(type);
  expect(error.message).toMatch(message);
  expect(await layers[0].weights()).toEqual(before);
});
