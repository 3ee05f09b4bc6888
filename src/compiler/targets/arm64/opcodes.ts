/** The encodings of the instructions that we use, from Arm's manual. A test checks each against an assembler. */

/** Where an operand goes in an instruction. It is a multiple of `step`, from `least` to `most`. */
export interface Field {
  readonly least: number;
  readonly most: number;
  readonly step: number;
  place(value: number): number;
}

function field(position: number, width: number, step = 1, signed = false): Field {
  const least = signed ? -(2 ** (width - 1)) * step : 0;
  const mask = 2 ** width - 1;
  return { least, most: least + mask * step, step, place: (value) => ((value / step) & mask) << position };
}

const lane = (place: Field['place']): Field => ({ least: 0, most: 3, step: 1, place });
const count = (most: number, place: Field['place']): Field => ({ least: 1, most, step: 1, place });

export const FIELDS: Readonly<Record<string, Field>> = {
  d: field(0, 5),
  n: field(5, 5),
  m: field(16, 5),
  second: field(10, 5),
  u12: field(10, 12),
  u16: field(5, 16),
  unscaled: field(12, 9, 1, true),
  scaled4: field(10, 12, 4),
  scaled8: field(10, 12, 8),
  scaled16: field(10, 12, 16),
  near: field(5, 19, 4, true),
  far: field(0, 26, 4, true),
  factorLane: lane((i) => ((i >> 1) << 11) | ((i & 1) << 21)),
  sourceLane: lane((i) => i << 19),
  memoryLane: lane((i) => ((i >> 1) << 30) | ((i & 1) << 12)),
  left: count(31, (bits) => bits << 16),
  right: count(31, (bits) => (32 - bits) << 16),
  byteRight: count(7, (bits) => (8 - bits) << 16),
  intLeft: count(63, (bits) => ((64 - bits) << 16) | ((63 - bits) << 10)),
  intRight: count(63, (bits) => bits << 16),
};

/** An instruction with every field zero, and how it is written, with the fields' names in braces. */
type Form = readonly [word: number, text: string];

const lanewise = (word: number, mnemonic: string, to = '4s', from = to): Form => [
  word,
  `${mnemonic} v{d}.${to}, v{n}.${from}, v{m}.${from}`,
];
const unary = (word: number, mnemonic: string, to = '4s', from = to): Form => [
  word,
  `${mnemonic} v{d}.${to}, v{n}.${from}`,
];
const byLane = (word: number, mnemonic: string, from = '4s', part = 's'): Form => [
  word,
  `${mnemonic} v{d}.4s, v{n}.${from}, v{m}.${part}[{factorLane}]`,
];

/** A load or store, with a small offset or with a larger one that is a multiple of its size. */
function access<Name extends string>(name: Name, word: number, text: string, bytes: number) {
  const scaled: Form = [word | (1 << 24), `${text}, [x{n}, #{scaled${bytes}}]`];
  const unscaled: Form = [word, `${text.replace('r', 'ur')}, [x{n}, #{unscaled}]`];
  return { [name]: scaled, [`${name}Unscaled`]: unscaled } as Record<Name | `${Name}Unscaled`, Form>;
}

/** Where one instruction does an operation's work, it has that operation's name. */
export const FORMS = {
  add: lanewise(0x4e20d400, 'fadd'),
  sub: lanewise(0x4ea0d400, 'fsub'),
  mul: lanewise(0x6e20dc00, 'fmul'),
  div: lanewise(0x6e20fc00, 'fdiv'),
  min: lanewise(0x4ea0f400, 'fmin'),
  max: lanewise(0x4e20f400, 'fmax'),
  addInt: lanewise(0x4ea08400, 'add'),
  subInt: lanewise(0x6ea08400, 'sub'),
  mulInt: lanewise(0x4ea09c00, 'mul'),
  maxInt: lanewise(0x4ea06400, 'smax'),
  and: lanewise(0x4e201c00, 'and', '16b'),
  or: lanewise(0x4ea01c00, 'orr', '16b'),
  xor: lanewise(0x6e201c00, 'eor', '16b'),
  zipLow: lanewise(0x4e803800, 'zip1'),
  zipHigh: lanewise(0x4e807800, 'zip2'),
  lookup: [0x4e000000, 'tbl v{d}.16b, {v{n}.16b}, v{m}.16b'],
  shiftLeft: [0x4f205400, 'shl v{d}.4s, v{n}.4s, #{left}'],
  shiftRight: [0x6f200400, 'ushr v{d}.4s, v{n}.4s, #{right}'],
  shiftRightSigned: [0x4f200400, 'sshr v{d}.4s, v{n}.4s, #{right}'],
  sqrt: unary(0x6ea1f800, 'fsqrt'),
  toFloat: unary(0x4e21d800, 'scvtf'),
  toNearestInt: unary(0x4e21a800, 'fcvtns'),
  narrowShorts: unary(0x0e612800, 'xtn', '4h', '4s'),
  splat: [0x4e040c00, 'dup v{d}.4s, w{n}'],

  fmla: lanewise(0x4e20cc00, 'fmla'),
  sdot: lanewise(0x4e809400, 'sdot', '4s', '16b'),
  usdot: lanewise(0x4e809c00, 'usdot', '4s', '16b'),
  bfdot: lanewise(0x6e40fc00, 'bfdot', '4s', '8h'),
  mulByLane: byLane(0x4f809000, 'fmul'),
  fmlaByLane: byLane(0x4f801000, 'fmla'),
  sdotByLane: byLane(0x4f80e000, 'sdot', '16b', '4b'),
  usdotByLane: byLane(0x4f80f000, 'usdot', '16b', '4b'),
  bfdotByLane: byLane(0x4f40f000, 'bfdot', '8h', '2h'),

  smull: lanewise(0x0e20c000, 'smull', '8h', '8b'),
  smull2: lanewise(0x4e20c000, 'smull2', '8h', '16b'),
  addp: lanewise(0x4e60bc00, 'addp', '8h'),
  sadalp: unary(0x4e606800, 'sadalp', '4s', '8h'),
  fcmgt: lanewise(0x6ea0e400, 'fcmgt'),
  bsl: lanewise(0x6e601c00, 'bsl', '16b'),
  shiftBytesRight: [0x6f080400, 'ushr v{d}.16b, v{n}.16b, #{byteRight}'],
  shortsToBytes: unary(0x0e212800, 'xtn', '8b', '8h'),
  widenShorts: unary(0x2f10a400, 'uxtl', '4s', '4h'),
  widenHalves: unary(0x0e217800, 'fcvtl', '4s', '4h'),
  clear: [0x6f00e400, 'movi v{d}.2d, #0'],
  umov: [0x0e043c00, 'umov w{d}, v{n}.s[{sourceLane}]'],

  ...access('load16', 0x3cc00000, 'ldr q{d}', 16),
  ...access('load8', 0xfc400000, 'ldr d{d}', 8),
  ...access('load4', 0xbc400000, 'ldr s{d}', 4),
  ...access('store16', 0x3c800000, 'str q{d}', 16),
  ...access('store8', 0xfc000000, 'str d{d}', 8),
  ...access('store4', 0xbc000000, 'str s{d}', 4),
  ...access('read8', 0xf8400000, 'ldr x{d}', 8),
  ...access('read4', 0xb8400000, 'ldr w{d}', 4),
  ...access('write8', 0xf8000000, 'str x{d}', 8),
  ...access('write4', 0xb8000000, 'str w{d}', 4),
  prefetch: [0xf9800000, 'prfm #{d}, [x{n}, #{scaled8}]'],
  prefetchUnscaled: [0xf8800000, 'prfum #{d}, [x{n}, #{unscaled}]'],
  literal: [0x9c000000, 'ldr q{d}, .+{near}'],
  ld1r: [0x4d40c800, 'ld1r {v{d}.4s}, [x{n}]'],
  loadLane: [0x0d408000, 'ld1 {v{d}.s}[{memoryLane}], [x{n}]'],
  storeLane: [0x0d008000, 'st1 {v{d}.s}[{memoryLane}], [x{n}]'],
  pushInts: [0xa9bf03e0, 'stp x{d}, x{second}, [sp, #-16]!'],
  popInts: [0xa8c103e0, 'ldp x{d}, x{second}, [sp], #16'],
  pushVectors: [0x6dbf03e0, 'stp d{d}, d{second}, [sp, #-16]!'],
  popVectors: [0x6cc103e0, 'ldp d{d}, d{second}, [sp], #16'],

  plus: [0x8b000000, 'add x{d}, x{n}, x{m}'],
  minus: [0xcb000000, 'sub x{d}, x{n}, x{m}'],
  times: [0x9b007c00, 'mul x{d}, x{n}, x{m}'],
  shiftIntRight: [0xd340fc00, 'lsr x{d}, x{n}, #{intRight}'],
  shiftIntLeft: [0xd3400000, 'lsl x{d}, x{n}, #{intLeft}'],
  plusSmall: [0x91000000, 'add x{d}, x{n}, #{u12}'],
  minusSmall: [0xd1000000, 'sub x{d}, x{n}, #{u12}'],
  mov: [0xaa0003e0, 'mov x{d}, x{m}'],
  movz: [0xd2800000, 'movz x{d}, #{u16}'],
  movn: [0x92800000, 'movn x{d}, #{u16}'],
  movk: [0xf2a00000, 'movk x{d}, #{u16}, lsl #16'],
  compare: [0xeb00001f, 'cmp x{n}, x{m}'],
  compareSmall: [0xf100001f, 'cmp x{n}, #{u12}'],
  selectIfLess: [0x9a803000, 'csel x{d}, x{n}, x{m}, lo'],
  jump: [0x14000000, 'b .+{far}'],
  jumpIfLess: [0x54000003, 'b.lo .+{near}'],
  jumpUnlessLess: [0x54000002, 'b.hs .+{near}'],
  jumpIfZero: [0x34000000, 'cbz w{d}, .+{near}'],
  readMode: [0xd53b4400, 'mrs x{d}, fpcr'],
  writeMode: [0xd51b4400, 'msr fpcr, x{d}'],
  ret: [0xd65f03c0, 'ret'],
} satisfies Record<string, Form>;

export type FormName = keyof typeof FORMS;
