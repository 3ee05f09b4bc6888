/** Encodes x86-64 instructions, with their operands in Intel's order. */

import type { Code } from '../../ir.js';
import {
  BARE_OPCODES,
  JUMP_OPCODES,
  PREFETCH_DIGITS,
  SCALAR_OPCODES,
  STACK_OPCODES,
  VECTOR_OPCODES,
} from './opcodes.js';

/** With 4 or 8 bytes it is an integer register, and from 16 a vector. The mask registers have size 0. */
export interface Physical {
  readonly number: number;
  readonly bytes: number;
}

export interface Memory {
  /** With no base, the offset counts from the start of the code. */
  readonly base?: number;
  readonly offset: number;
}

/** A number is an immediate. */
export type Argument = Physical | Memory | number;

/** Only the lanes set in k1 are written, and the others are kept or zeroed. */
type Masking = 'merge' | 'zero';

export const K1: Physical = { number: 1, bytes: 0 };
export const int = (number: number, bytes = 8): Physical => ({ number, bytes });
export const sized = (register: Argument, bytes: number): Physical => ({
  number: (register as Physical).number,
  bytes,
});
export const isPhysical = (argument: Argument | undefined): argument is Physical =>
  typeof argument === 'object' && 'number' in argument;

const INT_NAMES = ['ax', 'cx', 'dx', 'bx', 'sp', 'bp', 'si', 'di'];

function spell(argument: Argument): string {
  if (typeof argument === 'number') return `${argument}`;
  if (!isPhysical(argument)) {
    const { base, offset } = argument;
    return base === undefined ? `[${offset}]` : `[${spell(int(base))}${offset ? `+${offset}` : ''}]`;
  }
  const { number, bytes } = argument;
  if (bytes === 0 || bytes >= 16) return `${{ 0: 'k', 16: 'xmm', 32: 'ymm', 64: 'zmm' }[bytes]}${number}`;
  return number < 8 ? (bytes === 4 ? 'e' : 'r') + INT_NAMES[number] : `r${number}${bytes === 4 ? 'd' : ''}`;
}

const numberOf = (operand: Physical | Memory): number => (isPhysical(operand) ? operand.number : (operand.base ?? 0));

export class Assembler {
  private readonly bytes: number[] = [];
  private readonly lines: { position: number; mnemonic: string; args: Argument[]; mask?: Masking }[] = [];

  /** `evex` chooses AVX-512's encoding for vector instructions. */
  constructor(private readonly evex: boolean) {}

  get position(): number {
    return this.bytes.length;
  }

  integer(value: number, bytes = 4, at = this.bytes.length): void {
    for (let i = 0; i < bytes; i++) this.bytes[at + i] = (value >> (8 * i)) & 0xff;
  }

  emit(mnemonic: string, args: Argument[] = [], mask?: Masking): void {
    this.lines.push({ position: this.bytes.length, mnemonic, args, mask });
    if (mnemonic in VECTOR_OPCODES) this.vector(mnemonic, args, mask);
    else if (mnemonic in SCALAR_OPCODES) this.scalar(mnemonic, args);
    else if (mnemonic in STACK_OPCODES) {
      const { number } = args[0] as Physical;
      if (number >= 8) this.bytes.push(0x41);
      this.bytes.push(STACK_OPCODES[mnemonic] + (number & 7));
    } else if (mnemonic in PREFETCH_DIGITS) {
      if (numberOf(args[0] as Memory) >= 8) this.bytes.push(0x41);
      this.bytes.push(0x0f, 0x18);
      this.operands(PREFETCH_DIGITS[mnemonic], args[0] as Memory, 0);
    } else this.bytes.push(...BARE_OPCODES[mnemonic]);
  }

  /** Returns a function that aims the jump at the position that is current when it is called. */
  jump(mnemonic: keyof typeof JUMP_OPCODES, to = 0): () => void {
    const args = [to];
    this.lines.push({ position: this.bytes.length, mnemonic, args });
    this.bytes.push(...JUMP_OPCODES[mnemonic]);
    const end = this.bytes.length + 4;
    this.integer(to - end);
    return () => {
      args[0] = this.bytes.length;
      this.integer(this.bytes.length - end, 4, end - 4);
    };
  }

  /** The ModRM byte and what follows it. A one-byte offset counts in `unit`s, and `after` bytes end the instruction. */
  private operands(register: number, other: Physical | Memory, after: number, unit = 1): void {
    const low = numberOf(other) & 7;
    const field = (register & 7) << 3;
    if (isPhysical(other)) this.bytes.push(0xc0 | field | low);
    else if (other.base === undefined) {
      this.bytes.push(field | 5);
      this.integer(other.offset - (this.bytes.length + 4 + after));
    } else {
      const steps = other.offset / unit;
      // With no offset, rbp's and r13's number would mean the code's own address. Rsp's and r12's calls for an index.
      const size =
        other.offset === 0 && low !== 5 ? 0 : Number.isInteger(steps) && steps >= -128 && steps < 128 ? 1 : 4;
      this.bytes.push((size === 4 ? 0x80 : size << 6) | field | low);
      if (low === 4) this.bytes.push(0x24);
      this.integer(size === 4 ? other.offset : steps, size);
    }
  }

  private scalar(mnemonic: string, args: Argument[]): void {
    const { load, store, immediate } = SCALAR_OPCODES[mnemonic];
    const value = args[args.length - 1];
    const form = typeof value === 'number' ? immediate : undefined;
    const toMemory = !isPhysical(args[0]);
    const main = args[toMemory ? 1 : 0] as Physical;
    const other = (toMemory || form?.digit !== undefined ? args[0] : args[1]) as Physical | Memory;
    const register = form?.digit ?? main.number;
    const rex = (main.bytes === 8 ? 8 : 0) | ((register >> 3) << 2) | (numberOf(other) >> 3);
    if (rex) this.bytes.push(0x40 | rex);
    this.bytes.push(...(form ? [form.opcode] : ((toMemory ? store : load) as number[])));
    this.operands(register, other, form?.bytes ?? 0);
    if (form) this.integer(value as number, form.bytes);
  }

  private vector(mnemonic: string, args: Argument[], mask?: Masking): void {
    const { prefix, map, opcode, store, digit, wide, memoryBytes } = VECTOR_OPCODES[mnemonic];
    // A last operand that is an immediate or a fourth register goes in a byte of its own.
    const tail = args.length === 4 || typeof args[args.length - 1] === 'number' ? args[args.length - 1] : undefined;
    const count = args.length - (tail === undefined ? 0 : 1);
    const [first, last] = [args[0], args[count - 1]] as (Physical | Memory)[];
    const stores = store !== undefined && (store === opcode || !isPhysical(first));
    const register = digit ?? ((stores ? last : first) as Physical).number;
    const other = stores ? first : last;
    const second =
      count === 3 ? (args[1] as Physical).number : count === 2 && digit !== undefined ? numberOf(first) : 0;
    const rm = numberOf(other);
    let size = 0;
    for (const argument of args) if (isPhysical(argument) && argument.bytes > size) size = argument.bytes;

    // The prefixes hold the registers' high bits, and the second source, inverted.
    const high = (~(((register & 8) << 4) | ((rm & 16) << 2) | ((rm & 8) << 2)) & 0xe0) | map;
    const middle = (wide ? 0x80 : 0) | ((~second & 15) << 3) | prefix;
    const evex = this.evex && size > 0;
    if (evex) {
      const masking = mask === 'zero' ? 0x81 : mask ? 1 : 0;
      this.bytes.push(0x62, high | (~register & 16), middle | 4, masking | ((size >> 5) << 5) | ((~second & 16) >> 1));
    } else this.bytes.push(0xc4, high, middle | (size === 32 ? 4 : 0));
    this.bytes.push(stores ? store : opcode);
    this.operands(register, other, tail === undefined ? 0 : 1, evex ? (memoryBytes?.(size) ?? size) : 1);
    if (tail !== undefined) this.bytes.push(isPhysical(tail) ? tail.number << 4 : (tail as number));
  }

  finish(entry: number): Code {
    const listing = (): string =>
      this.lines
        .map(({ position, mnemonic, args, mask }) => {
          const operands = args.map(
            (argument, i) => spell(argument) + (mask && i === 0 ? `{k1}${mask === 'zero' ? '{z}' : ''}` : ''),
          );
          return `${`${position}`.padStart(6)}  ${mnemonic} ${operands.join(',')}`.trimEnd();
        })
        .join('\n');
    return { bytes: new Uint8Array(this.bytes), entry, listing };
  }
}
