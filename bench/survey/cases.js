/**
 * The calls of a layer, on sizes that nothing was tuned to. A case's `open` gives the call to time, and the least
 * that it must do: `operations` in some arithmetic, and `bytes` read or written.
 */

import { createFFN, createMoE, gate, gateBackward } from '../../dist/index.js';
import { fillUniform } from '../../dist/layers/random.js';
import { variants } from '../../dist/math/gates.js';
import { AdamW } from '../../dist/train/index.js';

const random = (count, bound = 1) => fillUniform(new Float32Array(count), count, bound);
const matrix = (rows, columns) => ({ data: random(rows * columns, columns ** -0.5), dims: [rows, columns] });
const weightsOf = (dModel, dHidden) => ({
  gate: matrix(dHidden, dModel),
  up: matrix(dHidden, dModel),
  down: matrix(dModel, dHidden),
});
const words = (options) =>
  Object.entries(options).map(([key, value]) =>
    typeof value === 'string' ? value : `${key}:${JSON.stringify(value)}`,
  );

/** How each call is made, and how many times it goes through the weights. */
const CALLS = {
  forwardSync: (layer, x, out) => ({ call: () => layer.forwardSync(x, { out }) }),
  'forwardSync, new array': (layer, x) => ({ call: () => layer.forwardSync(x) }),
  forward: (layer, x, out) => ({ call: () => layer.forward(x, { out }) }),
  hidden: (layer, x) => ({ passes: 2 / 3, call: () => layer.hidden(x) }),
  'vjpSync, backward': (layer, x) => ({ passes: 3, call: () => layer.vjpSync(x).backward(x) }),
  'vjp, backward': (layer, x) => ({ passes: 3, call: async () => (await layer.vjp(x)).backward(x) }),
  'vjpSync, backward, frozen': (layer, x) => ({
    passes: 2,
    call: () => layer.vjpSync(x, { frozen: true }).backward(x),
  }),
  'vjpSync, backward, stepSync': (layer, x, out) => {
    const into = new AdamW([layer], { lr: 1e-6 });
    const call = () => {
      const pass = layer.vjpSync(x, { out });
      pass.backward(x, { into, out });
      pass.dispose();
      into.stepSync();
    };
    return { passes: 3, moreBytes: 28 * layer.parameterCount, call };
  },
  'vjp, backward, step': (layer, x, out) => {
    const into = new AdamW([layer], { lr: 1e-6 });
    const call = async () => {
      const pass = await layer.vjp(x, { out });
      await pass.backward(x, { into, out });
      pass.dispose();
      await into.step();
    };
    return { passes: 3, moreBytes: 28 * layer.parameterCount, call };
  },
};

function dense(name, dModel, dHidden, tokens, options = {}) {
  return {
    name: [name, `${dModel}×${dHidden}`, ...words(options), `${tokens} tokens`].join(' '),
    async open(backend) {
      const layer = await createFFN({ dModel, dHidden, backend, ...options });
      const x = random(tokens * dModel);
      const { call, passes = 1, moreBytes = 0 } = CALLS[name](layer, x, new Float32Array(x.length));
      const { compute, bytes } = layer.info;
      const operations = 2 * passes * tokens * layer.parameterCount;
      return { call, layers: [layer], compute, operations, bytes: passes * bytes + 8 * x.length + moreBytes };
    },
  };
}

/** `count` layers in turn, or with `together` all in flight at once. */
function several(count, dModel, dHidden, tokens, together) {
  return {
    name: `${together ? 'forward in flight' : 'forwardSync in turn'} on ${count} of ${dModel}×${dHidden} ${tokens} tokens`,
    async open(backend) {
      const layers = [];
      while (layers.length < count) layers.push(await createFFN({ dModel, dHidden, backend }));
      const x = random(tokens * dModel);
      const outs = layers.map(() => new Float32Array(x.length));
      const each = (method) => layers.map((layer, i) => layer[method](x, { out: outs[i] }));
      return {
        call: together ? () => Promise.all(each('forward')) : () => each('forwardSync'),
        layers,
        operations: 2 * count * tokens * layers[0].parameterCount,
        bytes: count * layers[0].info.bytes,
      };
    },
  };
}

function mixture(method, count, topK, dModel, dHidden, tokens, options = {}) {
  return {
    name: [method, `${topK} of ${count} experts ${dModel}×${dHidden}`, ...words(options), `${tokens} tokens`].join(' '),
    async open(backend) {
      const experts = Array(count).fill(weightsOf(dModel, dHidden));
      const layer = await createMoE({ experts, router: matrix(count, dModel), topK, backend, ...options });
      const x = random(tokens * dModel);
      const out = new Float32Array(x.length);
      const routing = { operations: 2 * tokens * count * dModel, bytes: 4 * (x.length + count * dModel) };
      if (method === 'route') return { call: () => layer.route(x), layers: [layer], ...routing };
      const chosen = new Set((await layer.route(x)).experts).size;
      return {
        call: () => layer[method](x, { out }),
        layers: [layer],
        compute: layer.info.compute,
        operations: routing.operations + 6 * tokens * topK * dModel * dHidden,
        bytes: routing.bytes + (layer.info.bytes * chosen) / count,
      };
    },
  };
}

function gateAlone(fn, length, withOut) {
  return {
    name: `${fn.name} ${length} values${withOut ? ' with out' : ''}`,
    open(backend) {
      const operands = Array.from({ length: fn === gate ? 2 : 3 }, () => random(length));
      const options = withOut ? { backend, out: new Float32Array(length) } : { backend };
      return { call: () => fn(...operands, options), bytes: 4 * length * (2 * operands.length - 1) };
    },
  };
}

function creation(from, dModel, dHidden, options = {}) {
  return {
    name: [`createFFN from ${from}`, `${dModel}×${dHidden}`, ...words(options)].join(' '),
    open(backend) {
      const shape = options.layout === 'in-out' ? [dHidden, dModel] : [dModel, dHidden];
      const given = from === 'a seed' ? { dModel, dHidden } : { weights: weightsOf(...shape) };
      const call = async () => (await createFFN({ ...given, ...options, backend })).dispose();
      return { call, bytes: (from === 'a seed' ? 12 : 24) * dModel * dHidden };
    },
  };
}

const each = (values, make) => values.flatMap((value) => make(value));
const TYPES = [{}, { dtype: 'f16' }, { dtype: 'bf16', compute: 'bf16' }, { dtype: 'q8_0' }, { dtype: 'q4_0' }];
const DEEPSEEK = { scoring: 'sigmoid', groups: { count: 8, keep: 4 } };

export const cases = [
  each([1, 100, 10_000, 100_000], (tokens) => [
    dense('forwardSync', 8, 21, tokens),
    dense('forwardSync', 40, 107, tokens),
  ]),
  each([1, 10, 100, 1000, 10_000], (tokens) => dense('forwardSync', 200, 533, tokens)),
  each([1, 19], (tokens) => [dense('forwardSync', 16384, 700, tokens), dense('forwardSync', 24, 16384, tokens)]),
  dense('forwardSync', 16384, 100, 300),
  dense('forwardSync', 24, 16384, 300),
  each(TYPES, (type) => each([1, 9, 150], (tokens) => dense('forwardSync', 928, 2464, tokens, type))),
  each(Object.keys(variants), (variant) => dense('forwardSync', 200, 533, 70, { variant })),
  dense('forwardSync', 200, 533, 70, { bias: true, residual: true, normalize: true }),
  each(Object.keys(CALLS).slice(1), (name) => [
    dense(name, 8, 21, 1),
    dense(name, 40, 107, 20_000),
    dense(name, 200, 533, 70),
    dense(name, 928, 2464, 9),
    dense(name, 928, 2464, 150),
  ]),
  each([false, true], (together) => [
    several(1000, 40, 107, 1, together),
    several(16, 200, 533, 70, together),
    several(8, 928, 2464, 9, together),
  ]),
  each([1, 30, 3000], (tokens) => [
    mixture('forwardSync', 4, 2, 40, 107, tokens),
    mixture('forwardSync', 256, 8, 320, 96, tokens),
    mixture('forwardSync', 256, 8, 320, 96, tokens, { dtype: 'q4_0', ...DEEPSEEK }),
    mixture('forward', 256, 8, 320, 96, tokens),
    mixture('route', 256, 8, 320, 32, tokens),
  ]),
  each([8, 1000, 50_000, 5_000_000], (length) => [
    gateAlone(gate, length, true),
    gateAlone(gate, length),
    gateAlone(gateBackward, length),
  ]),
  creation('a seed', 8, 21),
  creation('a seed', 928, 2464),
  each([{}, { layout: 'in-out' }, { dtype: 'q4_0' }], (options) => creation('arrays', 928, 2464, options)),
].flat();
