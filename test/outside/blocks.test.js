// Quantised blocks against other people's decoders and quantisers.

import { rowBytes, weightTypes } from '../../dist/formats/types.js';
import { expectSameValues, forwardCheck } from '../support/compare.js';
import { copiedAs, describeWith, readData } from '../support/outside.js';
import { fromRoot, outputOf, spawn } from '../support/process.js';
import { randomValues, randomWeights } from '../support/random.js';
import { rowsOf } from '../support/reference.js';
import { halfValue, roundToBf16 } from '../support/rounding.js';
import { decodedBy, storedBlock, storedMatrix } from '../support/stored.js';
import { once, onEveryIsa, onEveryTarget } from '../support/targets.js';

const widenBf16 = (bytes) =>
  new Float32Array(Uint32Array.from(copiedAs(Uint16Array, bytes), (bits) => bits << 16).buffer);

const SOURCES = { mxfp4: 'synthetic', q2_k: 'tinyllama', q5_0: 'tinyllama' };
const ggmlTypes = Object.keys(weightTypes).filter((type) => weightTypes[type].blockSize > 1 && type !== 'fp8');

function ggmlSample(type) {
  const file = readData('ggml-quant-blocks', `${SOURCES[type] ?? 'smollm2'}_${type}.bin`);
  const [, count, length] = copiedAs(Uint32Array, file.subarray(0, 16));
  const matrix = storedMatrix(type, count / 256, 256, file.subarray(16, 16 + length));
  return { matrix, expected: widenBf16(file.subarray(16 + length)) };
}

const scaleDecoders = [
  (bytes) => copiedAs(Float32Array, bytes),
  widenBf16,
  (bytes) => Float32Array.from(copiedAs(Uint16Array, bytes), halfValue),
];

/** The file has a scale for each 128 × 128 codes. A stored row has a copy after each 32. */
function fp8Sample(name) {
  const file = readData('fp8-blocks', `${name}.bin`);
  const [, scaleType, rows, columns, codeBytes, scaleBytes] = copiedAs(Uint32Array, file.subarray(0, 28));
  const body = file.subarray(28);
  const scales = scaleDecoders[scaleType](body.subarray(codeBytes, codeBytes + scaleBytes));
  const bytes = Buffer.alloc(rows * rowBytes('fp8', columns));
  for (const [block, codes] of rowsOf(body.subarray(0, codeBytes), 32).entries()) {
    const [row, column] = [Math.floor((32 * block) / columns), (32 * block) % columns];
    bytes.set(codes, 36 * block);
    bytes.writeFloatLE(scales[(row >> 7) * Math.ceil(columns / 128) + (column >> 7)], 36 * block + 32);
  }
  return {
    matrix: storedMatrix('fp8', rows, columns, bytes),
    expected: widenBf16(body.subarray(codeBytes + scaleBytes)),
  };
}

const samples = [
  ...ggmlTypes.map((type) => [type, ggmlSample]),
  ['qwen3_1_7b_fine_grained', fp8Sample],
  ['qwen3_4b_fine_grained_f16', fp8Sample],
];

describeWith('SWIGLU_TEST_DATA', 'blocks of published models', () => {
  for (const [name, read] of samples) {
    const sample = once(() => read(name));
    onEveryIsa(`${name} decodes to the published values`, async (target) => {
      const { matrix, expected } = sample();
      expectSameValues((await decodedBy(target, matrix)).map(roundToBf16), expected);
    });

    onEveryTarget(`${name} multiplies as it decodes`, async (target) => {
      const { matrix } = sample();
      const layer = await target.buildLayer(storedBlock(undefined, matrix, matrix), { compute: 'f32' });
      const x = randomValues(13 * 256, 1);
      forwardCheck(await layer.weights(), x, { variant: 'relu' })(layer.forwardSync(x));
    });
  }
});

/** Random rows, and blocks on which quantisers differ: zeros, ties, equal extremes of both signs, tiny scales. */
function awkwardWeights(dModel) {
  const weights = randomWeights(dModel, 64);
  const rows = rowsOf(weights.up.data, dModel);
  rows[0].fill(0);
  rows[1].set([127, 0.5, 1.5, 2.5, -0.5, -1.5, -2.5]);
  rows[2].set([-8, 0.5, 1.5, -0.5, -1.5, 7.5, 8]);
  rows[3].set([3, -3]);
  for (const [i, size] of [1e-3, 1e-5, 1e-8, 1e4].entries()) rows[4 + i].set(randomValues(dModel, i, size));
  return weights;
}

describeWith('SWIGLU_TEST_PYTHON', "the gguf package's quantiser", (python) => {
  for (const dtype of ['q8_0', 'q4_0']) {
    for (const dModel of [1024, 77]) {
      const weights = awkwardWeights(dModel);
      const expected = once(() => {
        const args = [fromRoot('test/outside/gguf_round_trip.py'), dtype, `${dModel}`];
        return JSON.parse(outputOf(spawn(python, args, { input: weights.up.data, maxBuffer: 2 ** 24 })));
      });
      onEveryIsa(`${dtype} at width ${dModel} gives the same values`, async (target) => {
        expectSameValues((await (await target.createFFN({ weights, dtype })).weights()).up.data, expected());
      });
    }
  }
});
