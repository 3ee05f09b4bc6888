// Narrow number formats, and simulations of the rounding that PyTorch and ggml do.

import { project, rowsOf } from './reference.js';

function roundHalfToEven(value) {
  const nearest = Math.round(value);
  return nearest - value === 0.5 && nearest % 2 !== 0 ? nearest - 1 : nearest;
}

const exponentOf = (value, smallest) => Math.max(smallest, Math.floor(Math.log2(Math.abs(value))));

/** The distance between neighbouring floats near `value`. */
export const spacing = (value, fractionBits, smallestExponent) =>
  2 ** (exponentOf(value, smallestExponent) - fractionBits);

const rounder = (fractionBits, smallestExponent) => (value) => {
  const step = spacing(value, fractionBits, smallestExponent);
  return roundHalfToEven(value / step) * step;
};

export const roundToHalf = rounder(10, -14);
export const roundToBf16 = rounder(7, -126);

export function halfBits(value) {
  const size = Math.abs(roundToHalf(value));
  const exponent = exponentOf(size, -14);
  return (value < 0 ? 0x8000 : 0) + (exponent + 14) * 1024 + size * 2 ** (10 - exponent);
}

export function halfValue(bits) {
  const exponent = (bits >> 10) & 31;
  return (bits & 0x8000 ? -1 : 1) * ((bits & 1023) + (exponent ? 1024 : 0)) * 2 ** (Math.max(exponent, 1) - 25);
}

export const bf16Bits = (value) => new Uint32Array(Float32Array.of(roundToBf16(value)).buffer)[0] >>> 16;

/** Every tensor of a bf16 module is bf16: weights, inputs and each operation's result. */
export const pytorchBf16 = {
  round: roundToBf16,
  linear: (x, { data, dims }, bias) =>
    project(x.map(roundToBf16), { data: data.map(roundToBf16), dims }, bias?.map(roundToBf16)).map(roundToBf16),
};

/** Rounds each block of each row to 255 levels. A row's last block may be short. */
function roundToInt8(values, columns, blockSize = 32, roundScale = roundToHalf) {
  const rounded = Float64Array.from(values);
  for (const row of rowsOf(rounded, columns)) {
    for (let start = 0; start < columns; start += blockSize) {
      const block = row.subarray(start, start + blockSize);
      const step = Math.max(...block.map(Math.abs)) / 127;
      if (step > 0) block.set(block.map((value) => Math.round(value / step) * roundScale(step)));
    }
  }
  return rounded;
}

/** ggml rounds a product's input to Q8_K for the types with 256-element blocks, and else to Q8_0. */
export const ggmlInt8 = (blockSizeOf) => ({
  linear(x, matrix, bias) {
    const format = blockSizeOf(matrix) === 256 ? [256, Math.fround] : [];
    return project(roundToInt8(x, matrix.dims[1], ...format), matrix, bias);
  },
});
