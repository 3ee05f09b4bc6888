/** Rounds float32 to the 16-bit types, to the nearest with ties to even, as PyTorch's `to` does. */

import { halfToFloat } from './half.js';

export const FLOAT_TYPES = ['f32', 'f16', 'bf16'] as const;
export type FloatType = (typeof FLOAT_TYPES)[number];

const INFINITY_BITS = 0x7f800000;

/** Each takes the bits of a float32 without its sign. */
function bfloatBits(size: number): number {
  return size > INFINITY_BITS ? 0x7fc0 : (size + 0x7fff + ((size >> 16) & 1)) >>> 16;
}

function halfBits(size: number): number {
  if (size > INFINITY_BITS) return 0x7e00;
  const exponent = (size >> 23) - 127;
  if (exponent >= -14) return Math.min(0x7c00, (size - ((127 - 15) << 23) + 0xfff + ((size >> 13) & 1)) >> 13);
  if (exponent < -25) return 0;
  // A subnormal counts units of 2⁻²⁴.
  const significand = (size & 0x7fffff) | 0x800000;
  const shift = -1 - exponent;
  return (significand + (1 << (shift - 1)) - 1 + ((significand >> shift) & 1)) >> shift;
}

export const INFINITIES = { f16: 0x7c00, bf16: 0x7f80 };

/** The bytes of `values` in `type`, which for f32 are their own. A finite value that would become infinite is refused. */
export function narrow(name: string, values: Float32Array, type: FloatType): Uint8Array {
  if (type === 'f32') return new Uint8Array(values.buffer, values.byteOffset, values.byteLength);
  const [round, infinity] = [type === 'f16' ? halfBits : bfloatBits, INFINITIES[type]];
  const bits = new Int32Array(values.buffer, values.byteOffset, values.length);
  const halves = new Uint16Array(values.length);
  for (let i = 0; i < bits.length; i++) {
    const size = bits[i] & 0x7fffffff;
    const rounded = round(size);
    if (rounded === infinity && size !== INFINITY_BITS) {
      throw new RangeError(`dtype must be able to hold ${name}, which has the value ${values[i]}, got '${type}'`);
    }
    halves[i] = rounded | ((bits[i] >>> 16) & 0x8000);
  }
  return new Uint8Array(halves.buffer);
}

export function holdsExactly(type: FloatType, values: Float32Array): boolean {
  const bits = new Int32Array(values.buffer, values.byteOffset, values.length);
  if (type === 'f16')
    return values.every((value, i) => halfToFloat(halfBits(bits[i] & 0x7fffffff)) === Math.abs(value));
  return type === 'f32' || bits.every((word) => (word & 0xffff) === 0);
}
