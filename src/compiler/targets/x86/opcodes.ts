/** The encodings of the instructions that we use, from Intel's manual. A test checks each against a disassembler. */

interface VectorOpcode {
  /** The implied prefix: none, 66, F3 or F2. */
  readonly prefix: number;
  /** The opcode map: 0F, 0F38 or 0F3A. */
  readonly map: number;
  readonly opcode: number;
  /** The opcode of the form whose first operand is memory, or is narrower than its second. */
  readonly store?: number;
  /** An extension of the opcode, in place of a register. */
  readonly digit?: number;
  /** Sets the W bit. */
  readonly wide?: boolean;
  /** The bytes of a memory operand, given those of a vector, where the two differ. */
  readonly memoryBytes?: (vectorBytes: number) => number;
}

const [NONE, P66, PF3] = [0, 1, 2];
const [M0F, M38, M3A] = [1, 2, 3];

const op = (prefix: number, map: number, opcode: number, rest?: Partial<VectorOpcode>): VectorOpcode => ({
  prefix,
  map,
  opcode,
  ...rest,
});
const half = (vectorBytes: number): number => vectorBytes / 2;

export const VECTOR_OPCODES: Readonly<Record<string, VectorOpcode>> = {
  vaddps: op(NONE, M0F, 0x58),
  vandps: op(NONE, M0F, 0x54),
  vblendmps: op(P66, M38, 0x65),
  vblendvps: op(P66, M3A, 0x4a),
  vbroadcastss: op(P66, M38, 0x18, { memoryBytes: () => 4 }),
  vcmpps: op(NONE, M0F, 0xc2),
  vcvtdq2ps: op(NONE, M0F, 0x5b),
  vcvtph2ps: op(P66, M38, 0x13, { memoryBytes: half }),
  vcvtps2dq: op(P66, M0F, 0x5b),
  vdivps: op(NONE, M0F, 0x5e),
  vdpbf16ps: op(PF3, M38, 0x52),
  vfmadd231ps: op(P66, M38, 0xb8),
  vldmxcsr: op(NONE, M0F, 0xae, { digit: 2 }),
  vmaskmovps: op(P66, M38, 0x2c, { store: 0x2e }),
  vmaxps: op(NONE, M0F, 0x5f),
  vminps: op(NONE, M0F, 0x5d),
  vmovaps: op(NONE, M0F, 0x28),
  vmovd: op(P66, M0F, 0x6e, { store: 0x7e, memoryBytes: () => 4 }),
  vmovlps: op(NONE, M0F, 0x12, { store: 0x13, memoryBytes: () => 8 }),
  vmovups: op(NONE, M0F, 0x10, { store: 0x11 }),
  vmulps: op(NONE, M0F, 0x59),
  vorps: op(NONE, M0F, 0x56),
  vpackssdw: op(P66, M0F, 0x6b),
  vpacksswb: op(P66, M0F, 0x63),
  vpackusdw: op(P66, M38, 0x2b),
  vpaddd: op(P66, M0F, 0xfe),
  vpaddw: op(P66, M0F, 0xfd),
  vpbroadcastd: op(P66, M38, 0x58),
  vpdpbusd: op(P66, M38, 0x50),
  vperm2f128: op(P66, M3A, 0x06),
  vpermd: op(P66, M38, 0x36),
  vpermq: op(P66, M3A, 0x00, { wide: true }),
  vpmaddubsw: op(P66, M38, 0x04),
  vpmaddwd: op(P66, M0F, 0xf5),
  vpmaxsd: op(P66, M38, 0x3d),
  vpmovd2m: op(PF3, M38, 0x39),
  vpmovdb: op(PF3, M38, 0x31, { store: 0x31 }),
  vpmovdw: op(PF3, M38, 0x33, { store: 0x33 }),
  vpmovzxwd: op(P66, M38, 0x33, { memoryBytes: half }),
  vpmulld: op(P66, M38, 0x40),
  vpshufb: op(P66, M38, 0x00),
  vpslld: op(P66, M0F, 0x72, { digit: 6 }),
  vpsrad: op(P66, M0F, 0x72, { digit: 4 }),
  vpsrld: op(P66, M0F, 0x72, { digit: 2 }),
  vpsubd: op(P66, M0F, 0xfa),
  vshuff32x4: op(P66, M3A, 0x23),
  vsqrtps: op(NONE, M0F, 0x51),
  vstmxcsr: op(NONE, M0F, 0xae, { digit: 3 }),
  vsubps: op(NONE, M0F, 0x5c),
  vunpckhps: op(NONE, M0F, 0x15),
  vunpcklps: op(NONE, M0F, 0x14),
  vxorps: op(NONE, M0F, 0x57),
};

interface ScalarOpcode {
  /** For a register, then a register or memory. */
  readonly load?: readonly number[];
  /** For memory, then a register. */
  readonly store?: readonly number[];
  /** With an immediate: the opcode, its extension if it has one, and the immediate's bytes. */
  readonly immediate?: { readonly opcode: number; readonly digit?: number; readonly bytes: number };
}

export const SCALAR_OPCODES: Readonly<Record<string, ScalarOpcode>> = {
  add: { load: [0x03], immediate: { opcode: 0x81, digit: 0, bytes: 4 } },
  cmova: { load: [0x0f, 0x47] },
  cmp: { load: [0x3b], immediate: { opcode: 0x81, digit: 7, bytes: 4 } },
  imul: { load: [0x0f, 0xaf], immediate: { opcode: 0x69, bytes: 4 } },
  mov: { load: [0x8b], store: [0x89], immediate: { opcode: 0xc7, digit: 0, bytes: 4 } },
  shr: { immediate: { opcode: 0xc1, digit: 5, bytes: 1 } },
  sub: { load: [0x2b], immediate: { opcode: 0x81, digit: 5, bytes: 4 } },
};

export const BARE_OPCODES: Readonly<Record<string, readonly number[]>> = {
  cpuid: [0x0f, 0xa2],
  endbr64: [0xf3, 0x0f, 0x1e, 0xfa],
  ret: [0xc3],
  vzeroupper: [0xc5, 0xf8, 0x77],
  xgetbv: [0x0f, 0x01, 0xd0],
};

/** Extensions of the opcode 0F 18. */
export const PREFETCH_DIGITS: Readonly<Record<string, number>> = { prefetcht0: 1, prefetcht1: 2 };

/** The register's number is added to these. */
export const STACK_OPCODES: Readonly<Record<string, number>> = { push: 0x50, pop: 0x58 };

/** A 32-bit distance follows these. */
export const JUMP_OPCODES = { jmp: [0xe9], jb: [0x0f, 0x82], jae: [0x0f, 0x83] } as const;
