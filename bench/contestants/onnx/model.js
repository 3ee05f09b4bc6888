/** A layer file as an ONNX model with the same weights as initializers. */

import { writeFileSync } from 'node:fs';
import onnxProto from 'onnx-proto';
import { cachedFile } from '../../weights/cache.js';
import { decode, encode } from '../../weights/codec.js';
import { readTensor } from '../../weights/read.js';
import { transpose } from '../../weights/transpose.js';

const { ModelProto, TensorProto, AttributeProto } = onnxProto.onnx;
const { FLOAT, FLOAT16, UINT8 } = TensorProto.DataType;
const BLOCK = 32;
/** The `accuracy_level` that rounds activations to 8 bits per block, as ggml does. */
const INT8_ACTIVATIONS = 4;

const initializer = (name, dataType, dims, data) => ({ name, dataType, dims, rawData: Buffer.from(data.buffer) });

function floatProduct(role, { type, rows, columns }, bytes, input, dataType) {
  const values = transpose(decode(type, bytes), columns);
  const data = dataType === FLOAT ? values : encode('f16', values, rows);
  return {
    node: { opType: 'MatMul', input: [input, `${role}_weight`], output: [role] },
    initializers: [initializer(`${role}_weight`, dataType, [columns, rows], data)],
  };
}

/** Q8_0 and Q4_0 map onto MatMulNBits exactly: blocks of 32, one scale each, and its default zero point. */
function quantisedProduct(role, { type, rows, columns }, bytes, input, dataType) {
  const bits = type === 'q8_0' ? 8 : 4;
  const codeBytes = (BLOCK * bits) / 8;
  const blocks = (rows * columns) / BLOCK;
  const codes = new Uint8Array(blocks * codeBytes);
  const halves = new Uint8Array(2 * blocks);
  const nibble = (start, i) => (bytes[start + (i & 15)] >> (4 * (i >> 4))) & 15;
  for (let block = 0; block < blocks; block++) {
    const start = block * (2 + codeBytes) + 2;
    halves[2 * block] = bytes[start - 2];
    halves[2 * block + 1] = bytes[start - 1];
    for (let i = 0; i < codeBytes; i++) {
      codes[block * codeBytes + i] =
        bits === 8 ? bytes[start + i] ^ 128 : nibble(start, 2 * i) | (nibble(start, 2 * i + 1) << 4);
    }
  }
  const settings = { K: columns, N: rows, bits, block_size: BLOCK, accuracy_level: INT8_ACTIVATIONS };
  return {
    node: {
      opType: 'MatMulNBits',
      domain: 'com.microsoft',
      input: [input, `${role}_codes`, `${role}_scales`],
      output: [role],
      attribute: Object.entries(settings).map(([name, i]) => ({ name, i, type: AttributeProto.AttributeType.INT })),
    },
    initializers: [
      initializer(`${role}_codes`, UINT8, [rows, columns / BLOCK, codeBytes], codes),
      initializer(
        `${role}_scales`,
        dataType,
        [rows, columns / BLOCK],
        dataType === FLOAT ? decode('f16', halves) : halves,
      ),
    ],
  };
}

const cast = (input, output, i) => ({
  opType: 'Cast',
  input: [input],
  output: [output],
  attribute: [{ name: 'to', i, type: AttributeProto.AttributeType.INT }],
});

function encodeModel(file, halves) {
  const product = file.type === 'f32' || file.type === 'f16' ? floatProduct : quantisedProduct;
  const x = halves ? 'x_half' : 'x';
  const [gate, up, down] = Object.entries({ gate: x, up: x, down: 'hidden' }).map(([role, input]) =>
    product(role, file.tensors[role], readTensor(file, role), input, halves ? FLOAT16 : FLOAT),
  );
  if (halves) down.node.output = ['down_half'];
  const shape = { dim: [{ dimParam: 'tokens' }, { dimValue: file.dModel }] };
  const batch = (name) => ({ name, type: { tensorType: { elemType: FLOAT, shape } } });
  const graph = {
    name: 'swiglu',
    input: [batch('x')],
    output: [batch('down')],
    initializer: [gate, up, down].flatMap(({ initializers }) => initializers),
    node: [
      ...(halves ? [cast('x', x, FLOAT16)] : []),
      gate.node,
      up.node,
      // The optimiser fuses these two into one SiLU.
      { opType: 'Sigmoid', input: ['gate'], output: ['sigmoid'] },
      { opType: 'Mul', input: ['gate', 'sigmoid'], output: ['silu'] },
      { opType: 'Mul', input: ['silu', 'up'], output: ['hidden'] },
      down.node,
      ...(halves ? [cast('down_half', 'down', FLOAT)] : []),
    ],
  };
  const opsetImport = [{ version: 17 }, { domain: 'com.microsoft', version: 1 }];
  return ModelProto.encode({ irVersion: 8, opsetImport, graph }).finish();
}

/** The model's input is `x` and its output `down`, both float32. With `halves`, all between them is float16. */
export const onnxFile = (file, { halves } = {}) =>
  cachedFile(`${file.name}${halves ? '-halves' : ''}.onnx`, (path) => writeFileSync(path, encodeModel(file, halves)));
