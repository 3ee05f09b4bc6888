import { expect, test } from 'vitest';
import { createFFN, createMoE, gateBackward } from '../../dist/index.js';
import { AdamW } from '../../dist/train/index.js';
import { expectSameGradients } from '../support/gradients.js';
import { randomMatrix, randomValues, randomWeights } from '../support/random.js';
import { onEachBackend } from '../support/targets.js';

const [x, dy] = [1, 2].map((seed) => randomValues(3 * 32, seed));
const small = (more) => createFFN({ dModel: 32, ...more });

test('wrong arguments to the passes are named', async () => {
  const layer = await small();
  const { backward } = layer.vjpSync(x);
  expect(() => layer.vjpSync(x.subarray(1))).toThrow(/x must have a multiple of dModel \(32\) values, got 95/);
  await expect(layer.vjp(x, { recompute: 1 })).rejects.toThrow(/recompute must be a boolean, got 1/);
  expect(() => backward(dy.subarray(32))).toThrow(/dy must have 96 values, got 64/);
  expect(() => backward(dy, { dx: dy })).toThrow(/unknown key "dx"/);
  expect(() => backward(dy, { out: dy.subarray(1) })).toThrow(/out must have 96 values, got 95/);
  for (const into of [{}, 5, null, new AdamW([await small()])]) {
    expect(() => backward(dy, { into })).toThrow(/into must be an AdamW that was made with this layer/);
  }
  const { grads } = backward(dy);
  expect(() => backward(dy, { grads: { ...grads, up: grads.down } })).toThrow(
    /up.dims must be \[85, 32\], got \[32, 85\]/,
  );
  expect(() => backward(dy, { grads: { ...grads, up: grads.gate } })).toThrow(/up.data must be apart from grads.gate/);
  expect(() => backward(grads.up.data.subarray(5, 101), { grads })).toThrow(/up.data must be apart from dy/);
  expect(() => backward(dy, { grads: { ...grads, upBias: dy } })).toThrow(/unknown key "upBias"/);
  const into = new AdamW([layer]);
  expect(() => backward(dy, { into, grads })).toThrow(/into and grads exclude each other/);
  expect(() => layer.vjpSync(x, { frozen: true }).backward(dy, { into })).toThrow(/frozen pass/);
  expect(() => gateBackward(x, x, x.subarray(1))).toThrow(/dh must have 96 values, got 95/);
});

test('wrong arguments to the optimiser are named', async () => {
  const layer = await small();
  const mixture = await createMoE({ experts: [randomWeights(8, 8)], router: randomMatrix(1, 8, 0), topK: 1 });
  for (const [layers, options, message] of [
    [layer, {}, /layers must be an array of one or more layers/],
    [[layer, layer], {}, /layers\[0\] again as layers\[1\]/],
    [[mixture], {}, /layers\[0\] must be a dense layer .* got a mixture/],
    [[await small({ dtype: 'q4_0' })], {}, /must hold f32, f16 or bf16 weights, got q4_0/],
    [[layer], { lr: -1 }, /lr must be a finite number from 0, got -1/],
    [[layer], { eps: 0 }, /eps must be/],
    [[layer], { betas: [0.9, 1] }, /betas\[1\] must be at least 0 and below 1, got 1/],
    [[layer], { weight_decay: 0 }, /unknown key "weight_decay"/],
  ]) {
    expect(() => new AdamW(layers, options)).toThrow(message);
  }
  await expect(new AdamW([layer]).step({ lr: Number.NaN })).rejects.toThrow(/lr must be/);
});

test('a state that does not fit changes nothing', async () => {
  const layers = [await small(), await small({ dHidden: 40 })];
  const optimizer = new AdamW(layers);
  const before = await optimizer.state();
  const state = await new AdamW([await small({ seed: 1 }), await small({ dHidden: 41 })]).state();
  await expect(optimizer.restore(state)).rejects.toThrow(
    /layers\[1\].master must have gate 40 × 32.* got gate 41 × 32/,
  );
  await expect(optimizer.restore({ ...state, layers: [] })).rejects.toThrow(/each of the 2 layers, got 0/);
  expect(await optimizer.state()).toEqual(before);
});

test.each(['down', 'upBias'])('a negative variance of %s is refused, and changes nothing', async (part) => {
  const optimizer = new AdamW([await small({ bias: true })]);
  const before = await optimizer.state();
  const state = await new AdamW([await small({ bias: true, seed: 1 })]).state();
  const { [part]: variance } = state.layers[0].variance;
  (variance.data ?? variance).fill(-0.5, -1);
  await expect(optimizer.restore(state)).rejects.toThrow(`variance.${part} must have no value below 0, got -0.5`);
  expect(await optimizer.state()).toEqual(before);
});

onEachBackend(
  "a new optimiser's moments are zeros, in memory that another has used",
  async (target) => {
    const layer = await target.createFFN({ dModel: 32 });
    const used = new AdamW([layer]);
    layer.vjpSync(x).backward(dy, { into: used });
    used.stepSync();
    used.dispose();
    const [{ mean, variance }] = (await new AdamW([layer]).state()).layers;
    for (const { data } of [mean, variance].flatMap(Object.values)) expect(data.some(Boolean)).toBe(false);
  },
  [1],
);

onEachBackend('backward needs the weights of its forward pass, and nothing of the caller', async (target) => {
  const layer = await target.createFFN({ dModel: 32 });
  const optimizer = new AdamW([layer]);
  const input = x.slice();
  const { y, backward } = layer.vjpSync(input, { recompute: true });
  const first = backward(dy);
  input.fill(0);
  y.fill(0);
  expectSameGradients(backward(dy), first);
  backward(dy, { into: optimizer });
  const stepping = optimizer.step();
  expect(() => layer.forwardSync(x)).toThrow(/forwardSync cannot run while an optimiser is changing the weights/);
  expect(() => optimizer.stepSync()).toThrow(/stepSync cannot run while a layer has async calls/);
  await stepping;
  expect(() => backward(dy)).toThrow(/the weights have changed since this forward pass/);
});

onEachBackend('whatever is disposed says so, after the calls already made', async (target) => {
  const layer = await target.createFFN({ dModel: 32 });
  const [pass, other, optimizer] = [await layer.vjp(x), await layer.vjp(x), new AdamW([layer])];
  const pending = pass.backward(dy);
  pass.dispose();
  layer.vjpSync(dy);
  expectSameGradients(await pending, await other.backward(dy));
  await expect(pass.backward(dy)).rejects.toThrow(/this result of vjp has been disposed/);
  optimizer.dispose();
  await expect(other.backward(dy, { into: optimizer })).rejects.toThrow(/is not disposed/);
  await expect(optimizer.step()).rejects.toThrow(/the optimiser has been disposed/);
  const stepping = new AdamW([layer, await target.createFFN({ dModel: 32 })]).step();
  layer.dispose();
  await expect(stepping).rejects.toThrow(/the layer has been disposed/);
  await expect(other.backward(dy)).rejects.toThrow(/the layer has been disposed/);
});

onEachBackend('spoilt gradients are dropped, and the weights kept', async (target) => {
  const layer = await target.createFFN({ dModel: 32, dHidden: 2048 });
  const into = new AdamW([layer], { clipNorm: 1 });
  const before = await layer.weights();
  layer.vjpSync(x).backward(dy.with(3, Infinity), { into });
  await expect(into.step()).rejects.toThrow(/the gradients' norm is (NaN|Infinity)/);

  const many = randomValues(5000 * 32, 3);
  const tearing = (await layer.vjp(many)).backward(many, { into });
  setImmediate(() => structuredClone(many.buffer, { transfer: [many.buffer] }));
  await expect(tearing).rejects.toThrow(/dy must keep its 160000 values/);
  await expect(into.step()).rejects.toThrow(/failed part of the way through/);
  expect(await layer.weights()).toEqual(before);

  layer.vjpSync(x).backward(dy, { into });
  await into.step();
  expect((await layer.forward(x)).every(Number.isFinite)).toBe(true);
});
