/** Encodes a module of one function. The tests check it byte for byte against watr, which assembles its listing. */

import { type Code, PARAMETER_COUNT } from '../../ir.js';

const SCALAR_OPCODES = {
  loop: 0x03,
  if: 0x04,
  else: 0x05,
  end: 0x0b,
  br_if: 0x0d,
  select: 0x1b,
  'local.get': 0x20,
  'local.set': 0x21,
  'i32.load': 0x28,
  'i32.store': 0x36,
  'i32.const': 0x41,
  'i32.lt_u': 0x49,
  'i32.add': 0x6a,
  'i32.sub': 0x6b,
  'i32.mul': 0x6c,
  'i32.shr_u': 0x76,
};

const VECTOR_OPCODES = {
  'v128.load': 0x00,
  'v128.load16x4_u': 0x04,
  'v128.load32_splat': 0x09,
  'v128.store': 0x0b,
  'v128.const i32x4': 0x0c,
  'i8x16.shuffle': 0x0d,
  'i8x16.swizzle': 0x0e,
  'i32x4.splat': 0x11,
  'i32x4.extract_lane': 0x1b,
  'f32x4.lt': 0x43,
  'v128.and': 0x4e,
  'v128.or': 0x50,
  'v128.xor': 0x51,
  'v128.bitselect': 0x52,
  'v128.load32_lane': 0x56,
  'v128.store32_lane': 0x5a,
  'v128.store64_lane': 0x5b,
  'i16x8.narrow_i32x4_u': 0x86,
  'i16x8.add': 0x8e,
  'i32x4.shl': 0xab,
  'i32x4.shr_s': 0xac,
  'i32x4.shr_u': 0xad,
  'i32x4.add': 0xae,
  'i32x4.sub': 0xb1,
  'i32x4.mul': 0xb5,
  'i32x4.max_s': 0xb8,
  'i32x4.dot_i16x8_s': 0xba,
  'f32x4.sqrt': 0xe3,
  'f32x4.add': 0xe4,
  'f32x4.sub': 0xe5,
  'f32x4.mul': 0xe6,
  'f32x4.div': 0xe7,
  'f32x4.pmin': 0xea,
  'f32x4.pmax': 0xeb,
  'f32x4.convert_i32x4_s': 0xfa,
  'f32x4.relaxed_madd': 0x105,
  'i16x8.relaxed_dot_i8x16_i7x16_s': 0x112,
  'i32x4.relaxed_dot_i8x16_i7x16_add_s': 0x113,
};

export type Name = keyof typeof SCALAR_OPCODES | keyof typeof VECTOR_OPCODES;

/** An instruction of the stack machine. One that touches memory has an offset. */
export interface Step {
  readonly name: Name;
  readonly offset?: number;
  readonly immediates: readonly number[];
}

/** The function's locals, which follow its parameters. */
interface Locals {
  readonly ints: number;
  readonly vectors: number;
}

const MAGIC_AND_VERSION = [0x00, 0x61, 0x73, 0x6d, 1, 0, 0, 0];
const SECTIONS = { type: 1, import: 2, function: 3, export: 7, code: 10 };
const [I32, V128, FUNCTION_TYPE, NO_RESULT] = [0x7f, 0x7b, 0x60, 0x40];
const [FUNCTION, MEMORY, SHARED_WITH_MAXIMUM] = [0, 2, 3];
const VECTOR_PREFIX = 0xfd;
/** All that 32 bits can address, so that any memory fits the import. */
const ADDRESSABLE_PAGES = 65536;

/** Appends a number in LEB128. */
function unsigned(bytes: number[], value: number): number[] {
  let rest = value;
  for (; rest > 0x7f; rest >>>= 7) bytes.push((rest & 0x7f) | 0x80);
  bytes.push(rest);
  return bytes;
}

function signed(bytes: number[], value: number): void {
  let rest = value | 0;
  for (; rest < -0x40 || rest >= 0x40; rest >>= 7) bytes.push((rest & 0x7f) | 0x80);
  bytes.push(rest & 0x7f);
}

const sized = (bytes: number[]): number[] => unsigned([], bytes.length).concat(bytes);
const text = (name: string): number[] => sized([...name].map((letter) => letter.charCodeAt(0)));
const sectionOfOne = (id: number, item: number[]): number[] => [id].concat(sized([1].concat(item)));

function encodeStep(bytes: number[], { name, offset, immediates }: Step): void {
  const scalar = SCALAR_OPCODES[name as keyof typeof SCALAR_OPCODES];
  bytes.push(scalar ?? VECTOR_PREFIX);
  if (scalar === undefined) unsigned(bytes, VECTOR_OPCODES[name as keyof typeof VECTOR_OPCODES]);
  if (name === 'loop' || name === 'if') bytes.push(NO_RESULT);
  if (offset !== undefined) {
    // No alignment is promised.
    bytes.push(0);
    unsigned(bytes, offset);
  }
  for (const value of immediates) {
    if (name === 'i32.const') signed(bytes, value);
    else if (name === 'v128.const i32x4') bytes.push(value, value >> 8, value >> 16, value >> 24);
    else unsigned(bytes, value);
  }
}

function encode(steps: readonly Step[], { ints, vectors }: Locals): Uint8Array {
  const groups = [
    [ints, I32],
    [vectors, V128],
  ].filter(([count]) => count > 0);
  const body = [groups.length, ...groups.flatMap(([count, type]) => [...unsigned([], count), type])];
  for (const step of steps) encodeStep(body, step);
  body.push(SCALAR_OPCODES.end);
  const memory = unsigned([...text('env'), ...text('memory'), MEMORY, SHARED_WITH_MAXIMUM, 1], ADDRESSABLE_PAGES);
  return new Uint8Array(
    MAGIC_AND_VERSION.concat(
      sectionOfOne(SECTIONS.type, [FUNCTION_TYPE, ...sized(Array(PARAMETER_COUNT).fill(I32)), 0]),
      sectionOfOne(SECTIONS.import, memory),
      sectionOfOne(SECTIONS.function, [0]),
      sectionOfOne(SECTIONS.export, [...text('run'), FUNCTION, 0]),
      sectionOfOne(SECTIONS.code, sized(body)),
    ),
  );
}

function list(steps: readonly Step[], { ints, vectors }: Locals): string {
  return [
    `(module (import "env" "memory" (memory 1 ${ADDRESSABLE_PAGES} shared))`,
    `(func (export "run") (param${' i32'.repeat(PARAMETER_COUNT)}) (local${' i32'.repeat(ints)}${' v128'.repeat(vectors)})`,
    ...steps.map(({ name, offset, immediates }) =>
      [name, ...(offset === undefined ? [] : [`offset=${offset} align=1`]), ...immediates].join(' '),
    ),
    '))',
  ].join('\n');
}

export const assemble = (steps: readonly Step[], locals: Locals): Code => ({
  bytes: encode(steps, locals),
  entry: 0,
  listing: () => list(steps, locals),
});
