// Callers' arrays that are shared, resizable or overlapping, or that a getter takes away in the middle of a call.

import { expect } from 'vitest';
import { gate, gateBackward } from '../../dist/index.js';
import { expectSameBits } from '../support/compare.js';
import { randomMatrix, randomValues, randomWeights } from '../support/random.js';
import { onEachBackend } from '../support/targets.js';

const D_MODEL = 37;
const weights = randomWeights(D_MODEL, 50, { bias: true });
// Several batches, so that the first is written before the last is read.
const values = randomValues(700 * D_MODEL, 1);

/** Every call that takes an array and options with `out`, by name. */
async function callsOn(target) {
  const { backend } = target;
  const dense = await target.createFFN({ weights, residual: true, normalize: true });
  const mixture = await target.createMoE({ experts: [weights, weights], router: randomMatrix(2, D_MODEL, 1), topK: 2 });
  const [pass, syncPass] = [await dense.vjp(values), dense.vjpSync(values, { recompute: true })];
  const withBackend = (options) => Object.defineProperties({ backend }, Object.getOwnPropertyDescriptors(options));
  return Object.entries({
    forwardSync: (x, options) => dense.forwardSync(x, options),
    forward: (x, options) => dense.forward(x, options),
    'a tensor': (x, options) => dense.forwardSync({ data: x, dims: [700, D_MODEL] }, options).data,
    'a mixture': (x, options) => mixture.forwardSync(x, options),
    vjpSync: (x, options) => dense.vjpSync(x, options).y,
    vjp: async (x, options) => (await dense.vjp(x, options)).y,
    'a sync backward': (dy, options) => syncPass.backward(dy, options).dx,
    backward: async (dy, options) => (await pass.backward(dy, options)).dx,
    gate: (g, options) => gate(g, values, withBackend(options)),
  });
}

const { byteLength } = values;
const buffers = {
  plain: () => new ArrayBuffer(byteLength + 4),
  shared: () => new SharedArrayBuffer(byteLength + 4),
  resizable: () => new ArrayBuffer(byteLength + 4, { maxByteLength: 2 * byteLength }),
  growable: () => new SharedArrayBuffer(byteLength + 4, { maxByteLength: 2 * byteLength }),
};

/** It starts past its buffer's start, and follows the buffer's length. */
function copyIn(buffer) {
  const array = new Float32Array(buffer, 4);
  array.set(values);
  return array;
}

const attempt = async (call, ...args) => call(...args);

onEachBackend(
  'every kind of buffer gives the same bits, apart or in place, and an overlap in part is refused',
  async (target) => {
    for (const [name, call] of await callsOn(target)) {
      const expected = await call(values, {});
      for (const [kind, make] of Object.entries(buffers)) {
        const [x, label] = [copyIn(make()), `${name}, ${kind}`];
        expectSameBits(await call(x, { out: copyIn(make()).fill(NaN) }), expected, label);
        const before = new Float32Array(x.buffer, 0, values.length);
        await expect(attempt(call, x, { out: before }), label).rejects.toThrow(/overlaps part of/);
        await expect(attempt(call, before, { out: x }), label).rejects.toThrow(/overlaps part of/);
        expectSameBits(x, values, `${label}: the input`);
        expectSameBits(await call(x, { out: x }), expected, `${label}, in place`);
      }
    }
  },
  [3],
);

const REFUSAL = /must have \d+ values|a multiple of dModel|transferred or shrunk/;
const removals = [
  ({ buffer }) => structuredClone(buffer, { transfer: [buffer] }),
  ({ buffer }) => buffer.resize(8),
  ({ buffer }) => buffer.resize(0),
];

/** Has the property, and runs `action` when that is read. */
const withGetter = (object, key, action) =>
  Object.defineProperty({ ...object }, key, {
    enumerable: true,
    get() {
      action();
      return object[key];
    },
  });

onEachBackend(
  'an array that a getter takes away is refused',
  async (target) => {
    const calls = await callsOn(target);
    const layer = await target.createFFN({ weights });
    const { backward } = layer.vjpSync(values);
    const { grads } = backward(values);
    const trials = [
      ...calls.flatMap(([, call]) => [
        (x, remove) => call(x, withGetter({ out: values.slice() }, 'out', remove)),
        (out, remove) => call(values, withGetter({ out }, 'out', remove)),
      ]),
      (x, remove) => layer.forwardSync(withGetter({ data: x, dims: [700, D_MODEL] }, 'dims', remove)),
      (out, remove) => layer.forwardSync(withGetter({ data: values, dims: [700, D_MODEL] }, 'data', remove), { out }),
      (x, remove) => layer.vjpSync(x, withGetter({}, 'frozen', remove)),
      (dy, remove) => backward(dy, { grads: withGetter(grads, 'downBias', remove) }),
      (array, remove) => {
        const given = { ...grads, gateBias: array.subarray(-50) };
        return backward(values, { grads: withGetter(given, 'downBias', remove) });
      },
      (dh, remove) => gateBackward(values, values, dh, withGetter({ backend: target.backend }, 'beta', remove)),
    ];
    for (const [index, trial] of trials.entries()) {
      for (const removal of removals) {
        let array = copyIn(buffers.resizable());
        const outcome = attempt(trial, array, () => {
          if (array) removal(array);
          array = undefined;
        });
        await expect(outcome, `trial ${index}, ${removal}`).rejects.toThrow(REFUSAL);
      }
    }
  },
  [1],
);

onEachBackend(
  'a layer or a pass that a getter disposes of says so',
  async (target) => {
    for (const method of ['forwardSync', 'forward', 'vjpSync', 'vjp']) {
      const layer = await target.createFFN({ weights });
      const options = withGetter({}, 'out', () => layer.dispose());
      await expect(attempt(() => layer[method](values, options))).rejects.toThrow('the layer has been disposed');
    }
    for (const victim of ['layer', 'pass']) {
      const layer = await target.createFFN({ weights });
      const pass = layer.vjpSync(values);
      const options = withGetter({}, 'out', () => ({ layer, pass })[victim].dispose());
      expect(() => pass.backward(values, options)).toThrow('has been disposed');
    }
  },
  [1],
);
