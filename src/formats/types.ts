/**
 * Every weight type, described by where its bits lie in one stored block. Packing, decoding and the
 * matrix products are all derived from these descriptions.
 *
 * Element i of a block is worth  Π scale · element − Π offset.
 */

/** A run of bits, by the position of its lowest bit in the little-endian block. */
export type BitRun = readonly [position: number, width: number];

/** One number in a block, which `span` consecutive elements share. */
export interface Field {
  readonly span: number;
  /** The runs that make up the number for element `i`, least significant first. */
  readonly bits: (i: number) => readonly BitRun[];
  readonly encoding: 'f32' | 'f16' | 'bf16' | 'e4m3' | 'e8m0' | 'unsigned' | 'signed';
  /** An unsigned number stands for itself less this. */
  readonly zero?: number;
  /** An unsigned number stands for its entry here. */
  readonly table?: readonly number[];
  /** A constant that a scale or offset is multiplied by. */
  readonly times?: number;
}

export interface WeightType {
  readonly blockSize: number;
  readonly blockBytes: number;
  readonly element: Field;
  readonly scale: readonly Field[];
  /** Empty where the type has no offset. */
  readonly offset: readonly Field[];
}

const at = (byte: number, bit: number, width: number): BitRun => [8 * byte + bit, width];
const div = (a: number, b: number): number => Math.floor(a / b);

const unsigned = (span: number, bits: Field['bits'], zero = 0): Field => ({ span, bits, encoding: 'unsigned', zero });
const half = (byte: number, span: number, times = 1): Field => ({
  span,
  bits: () => [at(byte, 0, 16)],
  encoding: 'f16',
  times,
});

function float(encoding: Field['encoding'], bytes: number): WeightType {
  const element: Field = { span: 1, bits: () => [at(0, 0, 8 * bytes)], encoding };
  return { blockSize: 1, blockBytes: bytes, element, scale: [], offset: [] };
}

function block(
  blockSize: number,
  blockBytes: number,
  element: Field,
  scale: Field[],
  offset: Field[] = [],
): WeightType {
  return { blockSize, blockBytes, element, scale, offset };
}

/** Of 32 elements in 16 bytes, the low nibbles come first. */
const nibble = (byte: number, i: number): BitRun => at(byte + (i % 16), 4 * div(i % 32, 16), 4);

// The 256-element types spread each run of 32 elements over 32 bytes, at one bit position.
const oneBit = (byte: number, i: number): BitRun => at(byte + (i % 32), div(i, 32), 1);
const twoBits = (byte: number, i: number): BitRun => at(byte + 32 * div(i, 128) + (i % 32), 2 * (div(i, 32) % 4), 2);
const fourBits = (byte: number, i: number): BitRun => at(byte + 32 * div(i, 64) + (i % 32), 4 * (div(i, 32) % 2), 4);

/** Q4_K and Q5_K keep eight 6-bit scales (`which` 0) and eight 6-bit minima (`which` 1) in 12 bytes. */
const sixBits = (which: 0 | 1): Field =>
  unsigned(32, (i) => {
    const j = div(i, 32);
    return j < 4 ? [at(4 + 4 * which + j, 0, 6)] : [at(8 + j, 4 * which, 4), at(4 * which + j, 6, 2)];
  });

const NON_LINEAR = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
const DOUBLED_FP4 = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

// biome-ignore format: a table
export const weightTypes = {
  f32: float('f32', 4),
  f16: float('f16', 2),
  bf16: float('bf16', 2),
  /** Checkpoints keep FP8's scales in a tensor of their own. Readers put a copy after each 32 elements. */
  fp8: block(32, 36, { span: 1, bits: (i) => [at(i, 0, 8)], encoding: 'e4m3' },
    [{ span: 32, bits: () => [at(32, 0, 32)], encoding: 'f32' }]),
  q8_0: block(32, 34, { span: 1, bits: (i) => [at(2 + i, 0, 8)], encoding: 'signed' }, [half(0, 32)]),
  q4_0: block(32, 18, unsigned(1, (i) => [nibble(2, i)], 8), [half(0, 32)]),
  q4_1: block(32, 20, unsigned(1, (i) => [nibble(4, i)]), [half(0, 32)], [half(2, 32, -1)]),
  q5_0: block(32, 22, unsigned(1, (i) => [nibble(6, i), at(2, i, 1)], 16), [half(0, 32)]),
  q5_1: block(32, 24, unsigned(1, (i) => [nibble(8, i), at(4, i, 1)]), [half(0, 32)], [half(2, 32, -1)]),
  iq4_nl: block(32, 18, { ...unsigned(1, (i) => [nibble(2, i)]), table: NON_LINEAR }, [half(0, 32)]),
  mxfp4: block(32, 17, { ...unsigned(1, (i) => [nibble(1, i)]), table: DOUBLED_FP4 },
    [{ span: 32, bits: () => [at(0, 0, 8)], encoding: 'e8m0', times: 0.5 }]),
  q2_k: block(256, 84, unsigned(1, (i) => [twoBits(16, i)]),
    [half(80, 256), unsigned(16, (i) => [at(div(i, 16), 0, 4)])],
    [half(82, 256), unsigned(16, (i) => [at(div(i, 16), 4, 4)])]),
  q3_k: block(256, 110, unsigned(1, (i) => [twoBits(32, i), oneBit(0, i)], 4),
    [half(108, 256), unsigned(16, (i) => [
      at(96 + (div(i, 16) % 8), 4 * div(i, 128), 4), at(104 + (div(i, 16) % 4), 2 * div(i, 64), 2)], 32)]),
  q4_k: block(256, 144, unsigned(1, (i) => [fourBits(16, i)]),
    [half(0, 256), sixBits(0)], [half(2, 256), sixBits(1)]),
  q5_k: block(256, 176, unsigned(1, (i) => [fourBits(48, i), oneBit(16, i)]),
    [half(0, 256), sixBits(0)], [half(2, 256), sixBits(1)]),
  q6_k: block(256, 210,
    unsigned(1, (i) => [at(64 * div(i, 128) + (i % 64), 4 * (div(i, 64) % 2), 4), twoBits(128, i)], 32),
    [half(208, 256), { span: 16, bits: (i) => [at(192 + div(i, 16), 0, 8)], encoding: 'signed' }]),
  iq4_xs: block(256, 136, { ...unsigned(1, (i) => [nibble(8 + 16 * div(i, 32), i)]), table: NON_LINEAR },
    [half(0, 256), unsigned(32, (i) => [at(4, 4 * div(i, 32), 4), at(2, 2 * div(i, 32), 2)], 32)]),
} satisfies Record<string, WeightType>;

export type TypeName = keyof typeof weightTypes;

/** The size of one stored row. A last block that is only partly used is stored whole. */
export function rowBytes(type: TypeName, columns: number): number {
  const { blockSize, blockBytes } = weightTypes[type];
  return Math.ceil(columns / blockSize) * blockBytes;
}
