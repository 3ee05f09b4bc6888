// ONNX's conformance vectors.

import { expect } from 'vitest';
import { copiedAs, describeWith, readData } from '../support/outside.js';
import { rowsOf } from '../support/reference.js';
import { halfValue } from '../support/rounding.js';
import { onEveryIsa } from '../support/targets.js';

const FIELDS = { dims: 1, type: 2, bytes: 9 };
const FLOAT16 = 10;

/** These TensorProto files hold only integers and runs of bytes. */
function readTensor(name, file) {
  const bytes = readData('onnx-node-tests', name, `${file}.pb`);
  const fields = {};
  let at = 0;
  const varint = () => {
    const byte = bytes[at++];
    return byte < 128 ? byte : byte - 128 + 128 * varint();
  };
  while (at < bytes.length) {
    const key = varint();
    const number = varint();
    const length = key % 8 === 2 ? number : 0;
    fields[key >> 3] = [...(fields[key >> 3] ?? []), length ? bytes.subarray(at, at + length) : number];
    at += length;
  }
  const isHalf = fields[FIELDS.type][0] === FLOAT16;
  const [raw] = fields[FIELDS.bytes];
  const data = isHalf ? Float32Array.from(copiedAs(Uint16Array, raw), halfValue) : copiedAs(Float32Array, raw);
  return { data, dims: fields[FIELDS.dims], isHalf };
}

const twoInputs = (name) => ['input_0', 'input_1'].map((file) => readTensor(name, file).data);

function oneInput(name) {
  const { data } = readTensor(name, 'input_0');
  return [data, data.map(() => 1)];
}

/** GLU halves axis 1, and activates the second half. */
function halves(name) {
  const { data, dims } = readTensor(name, 'input_0');
  const runs = rowsOf(data, data.length / dims[0] / 2);
  return [1, 0].map((half) => Float32Array.from(runs.flatMap((run, i) => (i % 2 === half ? [...run] : []))));
}

const vectors = {
  test_swiglu: [twoInputs, {}],
  test_swiglu_alpha: [twoInputs, { beta: 0.5 }],
  test_swiglu_float16: [twoInputs, {}],
  test_swish: [oneInput, {}],
  test_gelu_default_1: [oneInput, { variant: 'geglu' }],
  test_gelu_default_2: [oneInput, { variant: 'geglu' }],
  test_gelu_tanh_1: [oneInput, { variant: 'geglu-tanh' }],
  test_gelu_tanh_2: [oneInput, { variant: 'geglu-tanh' }],
  test_sigmoid: [oneInput, { variant: 'glu' }],
  test_sigmoid_example: [oneInput, { variant: 'glu' }],
  test_relu: [oneInput, { variant: 'reglu' }],
  test_GLU: [halves, { variant: 'glu' }],
  test_GLU_dim: [halves, { variant: 'glu' }],
};

describeWith('SWIGLU_TEST_DATA', "ONNX's vectors", () => {
  for (const [name, [operands, options]] of Object.entries(vectors)) {
    onEveryIsa(name, (target) => {
      const { data: expected, isHalf } = readTensor(name, 'output_0');
      const actual = target.gate(...operands(name), options);
      expect(actual).toHaveLength(expected.length);
      // ONNX's own tolerances are 1e-3 and 1e-7. Only float16 results need the first.
      const relative = isHalf ? 1e-3 : 2e-5;
      expect(
        [...expected].filter((value, i) => !(Math.abs(actual[i] - value) <= 1e-7 + relative * Math.abs(value))),
      ).toEqual([]);
    });
  }
});
