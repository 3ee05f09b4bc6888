// Layers made from stored bytes, as a checkpoint would give them.

import { rowBytes, weightTypes } from '../../dist/formats/types.js';
import { randomSource, randomValues } from './random.js';
import { bf16Bits, halfBits } from './rounding.js';

export function storedMatrix(type, rows, columns, bytes) {
  const stride = rowBytes(type, columns);
  const read = (first, count, into) => into.set(bytes.subarray(first * stride, (first + count) * stride));
  return { type, rows, columns, read };
}

const floatEncoders = {
  f32: (values) => values,
  f16: (values) => Uint16Array.from(values, halfBits),
  bf16: (values) => Uint16Array.from(values, bf16Bits),
};

const factorWriters = {
  f16: (view, at, value) => view.setUint16(at, halfBits(value), true),
  f32: (view, at, value) => view.setFloat32(at, value, true),
  e8m0: (view, at, value) => view.setUint8(at, 127 + Math.round(Math.log2(Math.abs(value)))),
};

function typicalSize({ encoding, table, bits }) {
  if (encoding === 'e4m3') return 100;
  return table ? Math.max(...table) / 2 : 2 ** bits(0).reduce((total, [, width]) => total + width, -1);
}

/** Random codes and sub-scales. The float factors are then set to give weights the size of a trained layer's. */
function randomBlocks(type, length, size, seed) {
  const { blockBytes, element, scale, offset } = weightTypes[type];
  const random = randomSource(seed);
  const isNaNCode = (byte) => type === 'fp8' && (byte & 127) === 127;
  const bytes = Uint8Array.from({ length }, () => 256 * random()).map((byte) => (isNaNCode(byte) ? 0 : byte));
  const view = new DataView(bytes.buffer);
  for (const [factor, ...integers] of [scale, offset].filter((fields) => fields.length > 0)) {
    const typical = [element, ...integers].reduce((rest, field) => rest / typicalSize(field), size);
    for (let at = factor.bits(0)[0][0] / 8; at < length; at += blockBytes) {
      factorWriters[factor.encoding](view, at, typical * (0.5 + random()) * (random() < 0.5 ? -1 : 1));
    }
  }
  return bytes;
}

export function randomStoredMatrix(type, rows, columns, seed) {
  const size = 1 / Math.sqrt(columns);
  const bytes = floatEncoders[type]
    ? new Uint8Array(floatEncoders[type](randomValues(rows * columns, seed, size)).buffer)
    : randomBlocks(type, rows * rowBytes(type, columns), size, seed);
  return storedMatrix(type, rows, columns, bytes);
}

export const storedBlock = (gate, up, down) => ({
  kind: 'dense',
  activation: { variant: gate ? 'swiglu' : 'relu' },
  ...(gate && { gate: { weight: gate } }),
  up: { weight: up },
  down: { weight: down },
});

/** `types` are the gate's, the up matrix's and the down matrix's. */
export function randomStoredBlock([gate, up = gate, down = up], dModel, dHidden) {
  return storedBlock(
    randomStoredMatrix(gate, dHidden, dModel, 1),
    randomStoredMatrix(up, dHidden, dModel, 2),
    randomStoredMatrix(down, dModel, dHidden, 3),
  );
}

/** The values that a layer holds for a stored matrix. */
export async function decodedBy(target, matrix) {
  const layer = await target.buildLayer(
    storedBlock(undefined, matrix, randomStoredMatrix('f32', matrix.columns, matrix.rows, 1)),
  );
  return (await layer.weights()).up.data;
}
