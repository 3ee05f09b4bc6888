// Each kind of case: which fixtures it starts from, what it damages, and the calls that it makes.

import assert from 'node:assert/strict';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { memorySource } from '../../dist/checkpoint/sources/files.js';
import { decodeNpy, encodeNpy } from '../../dist/cli/npy.js';
import { createFFN, inspectCheckpoint, listFFNs, loadFFN } from '../../dist/index.js';
import { loadModel } from '../../dist/model/index.js';
import { loadOptimizer } from '../../dist/train/index.js';
import { damageGguf, OTHER_SETTINGS, parseGguf } from './gguf.js';
import { damageJson, entriesIn, toJson } from './json.js';
import { damageNpy } from './npy.js';
import { damageSafetensors, parseSafetensors } from './safetensors.js';

const FIXTURES = fileURLToPath(new URL('../fixtures', import.meta.url));
const PARSERS = {
  safetensors: parseSafetensors,
  gguf: parseGguf,
  json: (bytes) => ({ bytes, json: JSON.parse(bytes) }),
};

const pathsIn = (folder) =>
  readdirSync(folder)
    .sort()
    .map((name) => join(folder, name));

/** A checkpoint is a list of its files, each with its name, its bytes and what its parser found. */
function checkpointsIn(folder) {
  const read = (path) => {
    const parse = PARSERS[path.split('.').pop()];
    return parse ? [{ name: basename(path), ...parse(readFileSync(path)) }] : [];
  };
  return pathsIn(join(FIXTURES, folder))
    .filter((path) => !path.endsWith('expected.json'))
    .map((path) => ({ files: (statSync(path).isDirectory() ? pathsIn(path) : [path]).flatMap(read) }));
}

/** Node's own File takes longer to read than the rest of a case. This one also notices a read outside the file. */
class MemoryFile extends Blob {
  constructor({ name, bytes }) {
    super([]);
    Object.assign(this, { name, content: bytes });
  }

  get size() {
    return this.content.length;
  }

  slice(start, end) {
    assert(
      Number.isInteger(start) && start >= 0 && end <= this.size,
      `bytes ${start} to ${end} of ${this.size} were read`,
    );
    return { arrayBuffer: async () => this.content.subarray(start, end) };
  }
}

const sourceOf = (files) => files.map((file) => new MemoryFile(file));

const [savedLayer, savedOptimizer] = checkpointsIn('saved');
const layers = [...checkpointsIn('checkpoints'), savedLayer];
const models = checkpointsIn('models');
const arrays = pathsIn(join(FIXTURES, 'arrays')).map((path) => readFileSync(path));
for (const checkpoint of layers)
  checkpoint.names = (await listFFNs(sourceOf(checkpoint.files))).map(({ name }) => name);

const everyFile = [...layers, ...models].flatMap(({ files }) => files);
const ggufLore = [...everyFile.flatMap(({ settings }) => settings ?? []), ...Array(20).fill(OTHER_SETTINGS).flat()];
const jsonLore = new Map();
for (const { name, json } of everyFile)
  if (json) jsonLore.set(name, [...(jsonLore.get(name) ?? []), ...entriesIn(json)]);

/** The checkpoint's files, with one of those that match damaged. */
function damage(dice, { files }, pattern) {
  const victim = dice.pick(files.filter(({ name }) => pattern.test(name)));
  const changes = new Map();
  function onResize(from, to) {
    const config = files.find(({ name }) => name === 'config.json');
    const resized = Object.entries(config?.json ?? {}).map(([key, value]) => [key, value === from ? to : value]);
    changes.set(config, toJson(Object.fromEntries(resized)));
  }
  if (victim.json) changes.set(victim, damageJson(dice, victim, jsonLore.get(victim.name)));
  else if (victim.settings) changes.set(victim, damageGguf(dice, victim, ggufLore));
  else changes.set(victim, damageSafetensors(dice, victim, onResize));
  return files.map((file) => ({ name: file.name, bytes: changes.get(file) ?? file.bytes }));
}

const onProgress = ({ loaded, total }) => assert(loaded <= total, `${loaded} bytes were read from tensors of ${total}`);

async function useLayer(dice, source, { names }) {
  if (dice.oneIn(4)) {
    const { parameters, bytes, layers: found } = await inspectCheckpoint(source);
    const figures = found.flatMap((layer) => [layer.layer, layer.dModel, layer.dHidden, layer.parameters, layer.share]);
    return assert([parameters, bytes, ...figures].every(Number.isFinite), `a summary has ${figures}`);
  }
  const backend = dice.oneIn(8) ? 'wasm' : undefined;
  const layer = await loadFFN(source, { layer: dice.pick(names), backend, threads: 1, onProgress });
  try {
    assert.equal(layer.forwardSync(new Float32Array(layer.dModel).fill(0.5)).length, layer.dModel);
  } finally {
    layer.dispose();
  }
}

const hasTokenizer = ({ files }) =>
  files.some(({ name, settings }) => name === 'tokenizer.json' || settings?.some(({ key }) => key.endsWith('.tokens')));

async function useModel(_, source, checkpoint) {
  const tokenizer = hasTokenizer(checkpoint);
  const model = await loadModel(source, { tokenizer, threads: 1, onProgress });
  try {
    if (tokenizer) {
      const ids = model.encode("<s>The gate's 12 é日🦙\n");
      assert(ids.every(Number.isInteger), `a text became the ids ${ids}`);
      assert.equal(typeof model.decode(ids.filter((id) => id < model.vocabularySize)), 'string');
    }
    assert.equal((await model.logits([0])).length, model.vocabularySize);
  } finally {
    model.dispose();
  }
}

async function useOptimizer(_, source) {
  const layer = await createFFN({ dModel: 3, dHidden: 5, bias: true, threads: 1 });
  try {
    (await loadOptimizer([layer], source)).dispose();
  } finally {
    layer.dispose();
  }
}

function checkpointKind(share, checkpoints, pattern, use) {
  const fitting = checkpoints.filter(({ files }) => files.some(({ name }) => pattern.test(name)));
  function make(dice) {
    const checkpoint = dice.pick(fitting);
    const files = damage(dice, checkpoint, pattern);
    return { files, run: () => use(dice, sourceOf(files), checkpoint) };
  }
  return { share, make };
}

function makeArray(dice) {
  const bytes = damageNpy(dice, dice.pick(arrays));
  async function run() {
    const array = await decodeNpy(memorySource('x.npy', bytes));
    assert.equal(
      array.dims.reduce((product, size) => product * size, 1),
      array.data.length,
    );
    assert.deepEqual((await decodeNpy(memorySource('y.npy', Buffer.concat(encodeNpy(array))))).dims, array.dims);
  }
  return { files: [{ name: 'x.npy', bytes }], run };
}

/** Shares are in hundredths of a run. A case of a whole model costs about ten of the others. */
export const kinds = {
  'safetensors, a layer': checkpointKind(27, layers, /\.safetensors$/, useLayer),
  'safetensors, an optimiser': checkpointKind(1, [savedOptimizer], /\.safetensors$/, useOptimizer),
  'GGUF, a layer': checkpointKind(28, layers, /\.gguf$/, useLayer),
  'config.json, a layer': checkpointKind(12, layers, /^config\.json$/, useLayer),
  'shard index, a layer': checkpointKind(4, layers, /\.index\.json$/, useLayer),
  'safetensors, a model': checkpointKind(1, models, /\.safetensors$/, useModel),
  'GGUF, a model': checkpointKind(4, models, /\.gguf$/, useModel),
  'configs, a model': checkpointKind(2, models, /config\.json$/, useModel),
  'tokenizer.json': checkpointKind(1, models, /^tokenizer\.json$/, useModel),
  '.npy': { share: 20, make: makeArray },
};
