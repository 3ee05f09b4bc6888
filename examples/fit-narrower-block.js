// Fits a narrower block to one feed-forward layer of a real model: keeps the hidden units that matter most, then trains
// them with AdamW to make up for the rest.
//
//   node examples/fit-narrower-block.js hf:HuggingFaceTB/SmolLM2-135M-Instruct narrow --layer 12 --keep 0.5
//
// It makes the folder `narrow`, with the block in layer.safetensors and the loss plot in loss.svg.
//
// The inputs are Gaussian noise, which is the hard case, since a narrow block fits best where inputs lie in few
// directions. To use the model's own activations, pass `--inputs FILE`, with raw float32 values, tokens × dModel.

import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Presets, SingleBar } from 'cli-progress';
import { InvalidArgumentError, program } from 'commander';
import { createFFN, loadFFN, saveFFN } from 'swiglu';
import { AdamW } from 'swiglu/train';
import { plotLosses } from './loss-plot.js';

const BATCH = 256;
const WARM_UP_STEPS = 20;

const number = (expected, isValid) => (text) => {
  if (isValid(Number(text))) return Number(text);
  throw new InvalidArgumentError(`Expected ${expected}.`);
};
const share = number('a number above 0 and up to 1', (n) => n > 0 && n <= 1);
const count = number('a whole number from 1', (n) => Number.isInteger(n) && n > 0);

program
  .argument('<checkpoint>', "a file, a folder or 'hf:owner/name'")
  .argument('<folder>', 'a new folder for the results')
  .option('--layer <layer>', "a block's number, or the start of its name", (text) =>
    /^\d+$/.test(text) ? +text : text,
  )
  .option('--keep <share>', 'the share of hidden units to keep', share, 0.5)
  .option('--steps <count>', `steps of ${BATCH} tokens`, count, 1000)
  .option('--lr <rate>', 'the highest learning rate', share, 2e-3)
  .option('--inputs <file>', 'raw float32 tokens, in place of noise')
  .parse();
const [checkpoint, folder] = program.args;
const { layer, keep, steps, lr, inputs } = program.opts();

const teacher = await loadFFN(checkpoint, { layer, compute: 'f32' });
if (teacher.kind !== 'dense') program.error('This layer is a mixture of experts. Choose a dense one.');
const { dModel, dHidden, variant, beta, limit, residual, normalize } = teacher;

/** A held-out batch, and a function that draws batches for training. */
async function openInputs() {
  if (!inputs) {
    const gaussian = () => Math.sqrt(-2 * Math.log(1 - Math.random())) * Math.cos(2 * Math.PI * Math.random());
    // A window at a random place in one long run of noise is as good as fresh noise, and costs nothing.
    const noise = new Float32Array(66 * BATCH * dModel).map(gaussian);
    const batchAt = (start) => noise.subarray(start, start + BATCH * dModel);
    return { heldOut: batchAt(0), draw: () => batchAt(Math.floor((1 + 64 * Math.random()) * BATCH * dModel)) };
  }
  const { buffer } = new Uint8Array(await readFile(inputs));
  const tokens = buffer.byteLength / (4 * dModel);
  if (!Number.isInteger(tokens) || tokens < 2 * BATCH) {
    program.error(`--inputs must hold ${2 * BATCH} or more whole tokens of ${dModel} float32 values, got ${tokens}.`);
  }
  const tokenAt = (index) => new Float32Array(buffer, 4 * dModel * index, dModel);
  function draw() {
    const x = new Float32Array(BATCH * dModel);
    for (let t = 0; t < BATCH; t++) x.set(tokenAt(BATCH + Math.floor(Math.random() * (tokens - BATCH))), t * dModel);
    return x;
  }
  return { heldOut: new Float32Array(buffer, 0, BATCH * dModel), draw };
}

/** The teacher without the units that add least to its output on `x`. */
async function prune(x) {
  const [hidden, { gate, up, down, gateBias, upBias, downBias }] = [await teacher.hidden(x), await teacher.weights()];
  const columnSquares = (values) => {
    const sums = new Float64Array(dHidden);
    for (let i = 0; i < values.length; i++) sums[i % dHidden] += values[i] ** 2;
    return sums;
  };
  const [activity, reach] = [hidden, down.data].map(columnSquares);
  const ranked = [...activity.keys()].sort((a, b) => activity[b] * reach[b] - activity[a] * reach[a]);
  const units = ranked.slice(0, Math.ceil(keep * dHidden));
  const matrix = (rows, columns, at) => ({
    data: new Float32Array(rows * columns).map((_, i) => at(Math.floor(i / columns), i % columns)),
    dims: [rows, columns],
  });
  const keptRows = ({ data }) => matrix(units.length, dModel, (row, column) => data[units[row] * dModel + column]);
  const keptBiases = (bias) => Float32Array.from(units, (unit) => bias[unit]);
  const weights = {
    gate: gate && keptRows(gate),
    up: keptRows(up),
    down: matrix(dModel, units.length, (row, column) => down.data[row * dHidden + units[column]]),
    gateBias: gateBias && keptBiases(gateBias),
    upBias: upBias && keptBiases(upBias),
    downBias,
  };
  return createFFN({ weights, variant, beta, limit, residual, normalize });
}

/** The loss is ‖y − target‖² / ‖target‖², so that answering zero scores 1. `dy` is its gradient. */
function compare(y, target) {
  let [error, size] = [0, 0];
  for (let i = 0; i < y.length; i++) {
    error += (y[i] - target[i]) ** 2;
    size += target[i] ** 2;
  }
  const dy = new Float32Array(y.length);
  for (let i = 0; i < y.length; i++) dy[i] = (2 * (y[i] - target[i])) / size;
  return { loss: error / size, dy };
}

const { heldOut, draw } = await openInputs();
await mkdir(folder).catch(({ message }) => program.error(`Cannot make a new folder for the results: ${message}`));
const student = await prune(draw());
const heldOutLoss = () => compare(student.forwardSync(heldOut), teacher.forwardSync(heldOut)).loss;
const before = heldOutLoss();

const optimizer = new AdamW([student], { weightDecay: 0, clipNorm: 1 });
const format = '{bar} {value} of {total} steps, loss {loss}, {eta_formatted} left';
const bar = new SingleBar({ format, linewrap: true }, Presets.shades_classic);
const losses = [];
bar.start(steps, 0, { loss: before.toPrecision(3) });
for (let step = 0; step < steps; step++) {
  const x = draw();
  const { y, backward, dispose } = await student.vjp(x);
  const { loss, dy } = compare(y, await teacher.forward(x));
  await backward(dy, { into: optimizer });
  dispose();
  await optimizer.step({ lr: lr * Math.min((step + 1) / WARM_UP_STEPS, 1 - step / steps) });
  losses.push(loss);
  bar.increment({ loss: loss.toPrecision(3) });
}
bar.stop();

const title = `${dModel}×${student.dHidden} fitted to ${dModel}×${dHidden}`;
await saveFFN(student, join(folder, 'layer.safetensors'));
await writeFile(join(folder, 'loss.svg'), plotLosses(title, losses));
console.log(
  `${title}: held-out loss ${before.toPrecision(3)} when pruned, ${heldOutLoss().toPrecision(3)} when trained`,
);
console.log(`Wrote layer.safetensors and loss.svg in ${folder}`);
