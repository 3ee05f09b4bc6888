/** Assembly by mnemonic on top of iced-x86, which wants the exact name of each encoding. */

import { createRequire } from 'node:module';
import type * as Iced from 'iced-x86';

// An `import` would first have Node scan this 900 kB CommonJS module for its exports.
const iced: typeof Iced = createRequire(import.meta.url)('iced-x86');

export interface Memory {
  /** With 'rip', the offset counts from the start of the code. */
  readonly base: string;
  readonly offset: number;
}

/** A register's name, memory, or an immediate. */
export type Argument = string | Memory | number;

export interface Masking {
  /** Only the lanes set in k1 are written, and the others are kept or zeroed. */
  readonly mask?: 'merge' | 'zero';
}

const JUMP_BYTES = { jmp: 5, jb: 6, jae: 6 };
export type Jump = keyof typeof JUMP_BYTES;

const encodingNames = Object.keys(iced.Code).join('\n');
const encodings = new Map<string, Iced.Code>();

/** What an argument looks like in an encoding's name, such as EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er. */
function namePattern(argument: Argument): string {
  if (typeof argument === 'number') return 'imm(8|32)';
  if (typeof argument === 'object') return '([xyz]mm|r)?m\\d*(b32)?';
  if (argument.includes('mm')) return `${argument.slice(0, 3)}(m\\d+(b32)?)?`;
  if (argument === 'k1') return 'kr';
  return `rm?${argument.endsWith('w') ? 16 : argument.endsWith('d') ? 32 : 64}`;
}

function findEncoding(prefix: string, mnemonic: string, args: readonly Argument[]): Iced.Code {
  const pattern = `^${prefix}${mnemonic}${args.map((a) => `_${namePattern(a)}(_k1z?)?`).join('')}(_er|_sae)?$`;
  let code = encodings.get(pattern);
  if (code === undefined) {
    // Where an immediate has two sizes, the longer comes first.
    const name = new RegExp(pattern, 'im').exec(encodingNames)?.[0];
    if (!name) throw new Error(`x86 has no encoding of ${mnemonic} ${JSON.stringify(args)}`);
    code = iced.Code[name as keyof typeof iced.Code];
    encodings.set(pattern, code);
  }
  return code;
}

const LEGACY_NAMES = ['ax', 'cx', 'dx', 'bx', 'sp', 'bp', 'si', 'di'];

/** Integer registers go by number, as r0 to r15, with `d` or `w` for their low 32 or 16 bits. */
function icedRegister(name: string): Iced.Register {
  const [, number, size] = /^r([0-7])([dw]?)$/.exec(name) ?? [];
  const spelled = number ? (size === 'w' ? '' : size === 'd' ? 'e' : 'r') + LEGACY_NAMES[Number(number)] : name;
  return iced.Register[spelled.toUpperCase() as keyof typeof iced.Register];
}

export class Assembler {
  private readonly encoder = new iced.Encoder(64);
  private readonly jumps: { end: number; to: number }[] = [];
  position = 0;

  /** `evex` chooses AVX-512's encoding for vector instructions. */
  constructor(private readonly evex: boolean) {}

  data(bytes: Iterable<number>): void {
    for (const byte of bytes) {
      this.encoder.writeU8(byte);
      this.position++;
    }
  }

  emit(mnemonic: string, args: readonly Argument[] = [], { mask }: Masking = {}): void {
    const vector = args.some((argument) => typeof argument === 'string' && argument.includes('mm'));
    const prefix = mnemonic[0] !== 'v' ? '' : vector && this.evex ? 'EVEX_' : 'VEX_';
    const shape = args.map((a) => (typeof a === 'string' ? 'Reg' : typeof a === 'object' ? 'Mem' : 'I32')).join('');
    const operands = args.map((a) => {
      if (typeof a !== 'object') return typeof a === 'string' ? icedRegister(a) : a;
      return iced.MemoryOperand.createBaseDispl(icedRegister(a.base), BigInt(a.offset));
    });
    const create = iced.Instruction[`create${shape}` as 'create'] as (...parts: unknown[]) => Iced.Instruction;
    const instruction = create(findEncoding(prefix, mnemonic, args), ...operands);
    if (mask) {
      instruction.opMask = iced.Register.K1;
      instruction.zeroingMasking = mask === 'zero';
    }
    this.encode(instruction);
  }

  /** Returns a function that aims the jump at the position that is current when it is called. */
  jump(mnemonic: Jump, to = 0): () => void {
    const jump = { end: this.position + JUMP_BYTES[mnemonic], to };
    const code = { jmp: iced.Code.Jmp_rel32_64, jb: iced.Code.Jb_rel32_64, jae: iced.Code.Jae_rel32_64 }[mnemonic];
    this.encode(iced.Instruction.createBranch(code, 0n));
    this.jumps.push(jump);
    return () => {
      jump.to = this.position;
    };
  }

  private encode(instruction: Iced.Instruction): void {
    this.position += this.encoder.encode(instruction, BigInt(this.position));
    instruction.free();
  }

  finish(): Uint8Array {
    const bytes = this.encoder.takeBuffer();
    this.encoder.free();
    const view = new DataView(bytes.buffer, bytes.byteOffset);
    for (const { end, to } of this.jumps) view.setInt32(end - 4, to - end, true);
    return bytes;
  }
}

export function disassemble(bytes: Uint8Array, entry: number): string {
  const decoder = new iced.Decoder(64, bytes.subarray(entry), iced.DecoderOptions.None);
  decoder.ip = BigInt(entry);
  const lines = decoder.decodeAll().map((instruction: Iced.Instruction) => {
    const line = `${instruction.ip.toString(16).padStart(6)}  ${instruction.toString()}`;
    instruction.free();
    return line;
  });
  decoder.free();
  return lines.join('\n');
}
