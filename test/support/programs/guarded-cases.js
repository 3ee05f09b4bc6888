// Calls that between them run every kernel, on shapes drawn from a seed. Each gives its results, as arrays.

import { readdirSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { createJob } from '../../../bench/compare/job.js';
import { measureBandwidth, measurePeak } from '../../../dist/cpu/ceilings.js';
import { selectEngine } from '../../../dist/cpu/select.js';
import { FLOAT_TYPES } from '../../../dist/formats/narrow.js';
import { weightTypes } from '../../../dist/formats/types.js';
import { createFFN, createMoE, gate, gateBackward, serializeFFN } from '../../../dist/index.js';
import { buildLayer } from '../../../dist/layers/build.js';
import { COMPUTES, DTYPES } from '../../../dist/layers/options.js';
import { loadModel } from '../../../dist/model/index.js';
import { AdamW } from '../../../dist/train/index.js';
import { randomMatrix, randomSource, randomValues, randomWeights } from '../random.js';
import { GATED_VARIANTS, VARIANTS } from '../reference.js';
import { randomStoredMatrix, storedBlock } from '../stored.js';

const MODELS = fileURLToPath(new URL('../../fixtures/models/', import.meta.url));
/** On each side of a vector, a block, a tile and a batch. */
const WIDTHS = [1, 2, 3, 7, 15, 16, 17, 31, 32, 33, 47, 63, 64, 65, 97, 129, 255, 257];
const LONG_WIDTHS = [513, 1025, 2081];
const FEW_TOKENS = [1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12];
const MANY_TOKENS = [13, 17, 25, 29, 49, 97, 281, 283];

function drawing(seed) {
  const random = randomSource(seed);
  return (choices) => choices[Math.floor(random() * choices.length)];
}

const arraysOf = (weights = {}) => Object.values(weights).map((value) => value.data ?? value);

const mapArrays = (weights, fn) =>
  Object.fromEntries(
    Object.entries(weights).map(([name, value]) => [name, value.dims ? { ...value, data: fn(value.data) } : fn(value)]),
  );

async function exercise(guard, layer, pick, optimizer) {
  const results = [];
  const call = (run) => {
    guard.tighten();
    return run();
  };
  for (const tokens of [pick(FEW_TOKENS), pick(MANY_TOKENS)]) {
    const [x, dy] = [1, 2].map((seed) => guard.input(randomValues(tokens * layer.dModel, seed)));
    const into = () => ({ out: guard.output(x.length) });
    const inPlace = guard.output(x.length);
    inPlace.set(x);
    results.push(call(() => layer.forwardSync(x, into())));
    results.push(await call(() => layer.forward(inPlace, { out: inPlace })));
    if (layer.kind === 'moe') {
      results.push((await call(() => layer.route(x))).weights);
      continue;
    }
    results.push(await call(() => layer.hidden(x)));
    const pass = call(() => layer.vjpSync(x, { ...into(), recompute: pick([false, true]) }));
    const { dx, grads } = call(() => pass.backward(dy, into()));
    results.push(pass.y, dx, ...arraysOf(grads));
    if (optimizer) {
      const given = mapArrays(grads, ({ length }) => guard.output(length));
      results.push(...arraysOf(call(() => pass.backward(dy, { grads: given })).grads));
      for (let times = 0; times < 2; times++) call(() => pass.backward(dy, { into: optimizer }));
      call(() => optimizer.stepSync());
    }
    pass.dispose();
  }
  if (optimizer) await optimizer.restore(await optimizer.state());
  if (layer.kind === 'dense') {
    results.push(...arraysOf(await layer.weights()), await serializeFFN(layer, { dtype: pick(FLOAT_TYPES) }));
  }
  optimizer?.dispose();
  layer.dispose();
  return results;
}

function widthsFrom(pick) {
  const widths = [pick(WIDTHS), pick([...WIDTHS, ...LONG_WIDTHS])];
  return pick([widths, widths.toReversed()]);
}

const stored = (type) => async (guard, run, pick) => {
  const { blockSize } = weightTypes[type];
  const [inputs, outputs] = [blockSize > 1 ? blockSize * pick([1, 3, 5]) : pick(WIDTHS), pick(WIDTHS)];
  const [tested, other] = [randomStoredMatrix(type, outputs, inputs, 1), randomStoredMatrix('f32', inputs, outputs, 2)];
  const block = storedBlock(
    undefined,
    ...pick([
      [tested, other],
      [other, tested],
    ]),
  );
  const precision = { compute: pick([undefined, ...COMPUTES]), dtype: pick([undefined, undefined, pick(DTYPES)]) };
  return exercise(guard, await buildLayer(block, { ...run, ...precision }), pick);
};

/** Rows so long that a band of them fills the memory that it is packed from, which is otherwise larger. */
const longRows = (type) => async (_, run) => {
  const { blockSize, blockBytes } = weightTypes[type];
  const inputs = blockSize * Math.ceil(2 ** 15 / blockBytes);
  const block = storedBlock(
    undefined,
    randomStoredMatrix(type, 1, inputs, 1),
    randomStoredMatrix('bf16', inputs, 1, 2),
  );
  const layer = await buildLayer(block, run);
  const { up } = await layer.weights();
  layer.dispose();
  return [up.data];
};

const given = (dtype) => async (guard, run, pick) => {
  const variant = pick(VARIANTS);
  const [bias, residual, normalize] = [0, 1, 2].map(() => pick([false, true]));
  const weights = randomWeights(...widthsFrom(pick), { gated: GATED_VARIANTS.includes(variant), bias });
  const layout = pick(['out-in', 'in-out']);
  if (layout === 'in-out') for (const { dims } of Object.values(weights)) dims?.reverse();
  const layer = await createFFN({
    weights: mapArrays(weights, (values) => guard.input(values)),
    ...{ layout, variant, residual, normalize, dtype, compute: pick([undefined, ...COMPUTES]), ...run },
  });
  return exercise(guard, layer, pick, dtype.startsWith('q') ? undefined : new AdamW([layer], { clipNorm: 1 }));
};

async function mixture(guard, run, pick) {
  const [dModel, dHidden, count] = [pick(WIDTHS), pick(WIDTHS), pick([1, 3, 17, 33])];
  const layer = await createMoE({
    experts: Array.from({ length: count }, (_, seed) => randomWeights(dModel, dHidden, { seed, bias: seed === 1 })),
    router: randomMatrix(count, dModel, 1),
    topK: Math.min(count, pick([1, 2, 3])),
    ...pick([{}, { shared: randomWeights(dModel, pick(WIDTHS)), sharedGate: randomMatrix(1, dModel, 2) }]),
    ...{ dtype: pick(DTYPES), ...run },
  });
  return exercise(guard, layer, pick);
}

function gates(guard, run, pick) {
  const options = { ...run, variant: pick(GATED_VARIANTS) };
  return [...WIDTHS, 16_385, 100_003].flatMap((length) => {
    const [g, u, dh] = [1, 2, 3].map((seed) => guard.input(randomValues(length, seed)));
    guard.tighten();
    const h = gate(g, u, { ...options, out: guard.output(length) });
    guard.tighten();
    return [h, ...Object.values(gateBackward(g, u, dh, options))];
  });
}

async function decoder(guard, run, pick) {
  const name = pick(readdirSync(MODELS).filter((file) => !file.endsWith('.json')));
  const model = await loadModel(MODELS + name, { tokenizer: false, dtype: pick([undefined, ...DTYPES]), ...run });
  const idsOf = (length) =>
    Array.from({ length }, (_, i) => model.vocabularySize - 1 - ((i * i) % model.vocabularySize));
  guard.tighten();
  const logits = await model.logits(idsOf(pick([1, 7, 63, 64, 65, 129])));
  const ids = [];
  guard.tighten();
  // Up to the last position of the last page.
  const prompt = idsOf(Math.min(model.contextLength, 1000) - 6);
  for await (const { id } of model.generate(prompt, { seed: 1, maxTokens: 8 })) ids.push(id);
  model.dispose();
  return [logits, Float32Array.from(ids)];
}

function decoderTrainer(guard, { backend, threads }, pick) {
  const shape = { variant: pick(['swiglu', 'gelu']), width: pick([32, 96]), layers: 2, context: pick([32, 96]) };
  const text = Uint8Array.from(randomValues(1000, 1), (value) => 128 * value);
  const job = createJob(text, { ...shape, batch: 8, steps: 2, learningRate: 0.01 });
  const { trainer, step } = job.start(selectEngine(backend).engine, threads);
  guard.tighten();
  const results = [Float32Array.of(step(), step()), trainer.state[0].slice()];
  trainer[Symbol.dispose]();
  return results;
}

/** They give only times. */
async function ceilings(_, run, pick) {
  await measurePeak({ ...run, compute: pick(COMPUTES) });
  await measureBandwidth({ ...run, bytes: 100_001 });
  return [];
}

const makers = {
  ...Object.fromEntries(Object.keys(weightTypes).map((type) => [`stored ${type}`, stored(type)])),
  ...Object.fromEntries(Object.keys(weightTypes).map((type) => [`long rows of ${type}`, longRows(type)])),
  ...Object.fromEntries(DTYPES.map((dtype) => [`given ${dtype}`, given(dtype)])),
  mixture,
  gates,
  decoder,
  decoderTrainer,
  ceilings,
};

/** Names, each with a function that makes the same calls every time. */
export const casesFrom = (seed) =>
  Object.entries(makers).map(([name, make], i) => [name, (guard, run) => make(guard, run, drawing(1000 * seed + i))]);
