// Interrupts each async call in every way that a caller can, between guard pages, so that a use of freed memory is a
// crash. A call must then give the bits of an undisturbed one, or an error that says what happened.

import { fileURLToPath } from 'node:url';
import { Board } from '../../../dist/cpu/pool/board.js';
import { Pool } from '../../../dist/cpu/pool/pool.js';
import { createFFN, createMoE, serializeFFN } from '../../../dist/index.js';
import { loadModel } from '../../../dist/model/index.js';
import { AdamW, serializeOptimizer } from '../../../dist/train/index.js';
import { randomMatrix, randomValues, randomWeights } from '../random.js';
import { Guard, SIDES } from './guard.js';
import { options, report } from './options.js';

const guard = new Guard(options.backend);
await guard.use(SIDES[0], options.threads);

// Enough work to be left to the workers.
const [D_MODEL, TOKENS] = [128, 900];
const weights = randomWeights(D_MODEL, 3 * D_MODEL);
const values = randomValues(TOKENS * D_MODEL, 1);

/** Shrinking it unmaps its pages. */
function resizable(contents = values) {
  const buffer = new ArrayBuffer(contents.byteLength, { maxByteLength: contents.byteLength });
  const array = new Float32Array(buffer, 0, contents.length);
  array.set(contents);
  return array;
}

const withUp = (all, data) => ({ ...all, up: { ...all.up, data } });
const dense = () => createFFN({ weights, ...options });
const mixture = () =>
  createMoE({ experts: [weights, weights], router: randomMatrix(2, D_MODEL, 1), topK: 1, ...options });

async function trained(creation = dense()) {
  const layer = await creation;
  const optimizer = new AdamW([layer], { clipNorm: 1 });
  const x = values.subarray(0, layer.dModel);
  layer.vjpSync(x).backward(x, { into: optimizer });
  return { layer, optimizer };
}

async function recorded() {
  const layer = await dense();
  return { layer, pass: await layer.vjp(values), dy: resizable(), out: resizable() };
}

async function generate({ model }) {
  const ids = [];
  for await (const { id } of model.generate([1, 2, 3], { seed: 1, maxTokens: 4 })) ids.push(id);
  return Uint32Array.from(ids);
}

const model = async () => ({
  model: await loadModel(fileURLToPath(new URL('../../fixtures/models/mixtral', import.meta.url)), {
    tokenizer: false,
    ...options,
  }),
});
const running = (create) => async () => ({ layer: await create(), x: resizable(), out: resizable() });

/** What to make, all of which is then disposed of or taken away in turn, and the call on it. */
const calls = {
  create: [
    () => ({ up: resizable(weights.up.data) }),
    async ({ up }) => (await createFFN({ weights: withUp(weights, up), ...options })).forwardSync(values),
  ],
  forward: [running(dense), ({ layer, x, out }) => layer.forward(x, { out })],
  'a mixture': [running(mixture), ({ layer, x, out }) => layer.forward(x, { out })],
  route: [running(mixture), async ({ layer, x }) => (await layer.route(x)).weights],
  hidden: [running(dense), ({ layer, x }) => layer.hidden(x)],
  vjp: [running(dense), async ({ layer, x, out }) => (await layer.vjp(x, { out })).y],
  backward: [
    async () => ({ ...(await recorded()), up: resizable(weights.up.data) }),
    async ({ pass, dy, out, up }) =>
      (await pass.backward(dy, { out, grads: withUp(structuredClone(weights), up) })).grads.up.data,
  ],
  'backward into an optimiser': [
    () => recorded().then((made) => ({ ...made, into: new AdamW([made.layer]) })),
    async ({ pass, dy, out, into }) => (await pass.backward(dy, { out, into })).dx,
  ],
  step: [
    () => trained(createFFN({ dModel: 832, dHidden: 832, dtype: 'bf16', ...options })),
    ({ layer, optimizer }) => optimizer.step().then(() => layer.forwardSync(values.subarray(0, layer.dModel))),
  ],
  restore: [
    async () => ({ ...(await trained()), up: resizable(weights.up.data) }),
    async ({ layer, optimizer, up }) => {
      await optimizer.restore({
        options: {},
        layers: [{ steps: 1, master: withUp(weights, up), mean: weights, variance: squares }],
      });
      return layer.forwardSync(values);
    },
  ],
  'saving a layer': [trained, ({ layer }) => serializeFFN(layer)],
  'saving an optimiser': [trained, ({ optimizer }) => serializeOptimizer(optimizer)],
  logits: [model, ({ model }) => model.logits([1, 2, 3])],
  generate: [model, generate],
};

const squares = structuredClone(weights);
for (const { data } of Object.values(squares)) data.set(data.map((value) => value * value));

const transfer = ({ buffer }) => new Float32Array(structuredClone(buffer, { transfer: [buffer] }));
const bytesOf = ({ buffer, byteOffset, byteLength }) => Buffer.from(new Uint8Array(buffer, byteOffset, byteLength));

/** Each may return a further check, for when the call has ended. */
function interruptionsOf(thing) {
  if (thing.dispose) return { disposed: (it) => it.dispose() };
  return {
    shrunk: (array) => array.buffer.resize(4),
    transferred(array) {
      const moved = transfer(array);
      const asMoved = bytesOf(moved);
      return () => asMoved.equals(bytesOf(moved));
    },
  };
}

/** Runs once the next program is with the workers, or has run on this thread. */
let onRunning;
const fire = () => onRunning?.();
const [{ ended }, { runSync }] = [Board.prototype, Pool.prototype];
Board.prototype.ended = function () {
  fire();
  return ended.call(this);
};
Pool.prototype.runSync = function (...args) {
  runSync.apply(this, args);
  if (onRunning) queueMicrotask(fire);
};

async function faultOf([make, call], expected, name, interrupt, atOnce) {
  const made = await make();
  let [isInterrupted, holds] = [false];
  const outcome = Promise.allSettled([call(made)]);
  onRunning = () => {
    [onRunning, isInterrupted] = [undefined, true];
    holds = interrupt(made[name]);
  };
  if (atOnce) fire();
  const [{ value, reason }] = await outcome;
  for (const thing of Object.values(made)) thing.dispose?.();
  if (!isInterrupted) return 'it ended too soon';
  if (holds?.() === false) return "it wrote to the new owner's array";
  if (reason)
    return /has been disposed|was transferred|must have \d+ values/.test(reason.message) ? undefined : `${reason}`;
  // A result that was taken away after it was whole is empty.
  return value.length === 0 || expected.equals(bytesOf(value)) ? undefined : 'a wrong result';
}

const faults = [];
for (const [title, [make, call]] of Object.entries(calls)) {
  const made = await make();
  const expected = bytesOf(await call(made));
  for (const [name, thing] of Object.entries(made)) {
    for (const [how, interrupt] of Object.entries(interruptionsOf(thing))) {
      for (const atOnce of [true, false]) {
        const label = `${title}, ${name} ${how} ${atOnce ? 'at once' : 'while it runs'}`;
        // For a crash, which says nothing itself.
        console.error(label);
        const fault = await faultOf([make, call], expected, name, interrupt, atOnce);
        if (fault) faults.push(`${label}: ${fault}`);
      }
    }
  }
  // With all but the call itself dropped, the collector must still leave its memory alone.
  const orphan = call(await make());
  onRunning = () => {
    onRunning = undefined;
    globalThis.gc();
  };
  if (!expected.equals(bytesOf(await orphan))) faults.push(`${title}, all dropped: a wrong result`);
}
guard.checkAll();
report({ faults });
