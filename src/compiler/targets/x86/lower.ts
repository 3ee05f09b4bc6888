/** Turns instructions into x86-64 machine code for the System V calling convention, with AVX2 or AVX-512. */

import { range } from '../../builder.js';
import {
  type Capabilities,
  type Code,
  type Instruction,
  isConstant,
  laneWords,
  type Op,
  type Operand,
  type Register,
} from '../../ir.js';
import { allocateRegisters } from '../../registers.js';
import { type Argument, Assembler, disassemble, type Memory } from './assembler.js';
import { constantKey, constantsByUse, loadConstants } from './constants.js';

const STACK = 'r4';
const PARAMETERS = ['r7', 'r6', 'r2', 'r1'];
const CALLEE_SAVED = [3, 5, 12, 13, 14, 15];
const INT_REGISTERS = [0, 1, 2, 6, 7, 8, 9, 10, 11, ...CALLEE_SAVED];

// The frame holds the parameters, then the caller's floating-point mode, then ours.
const CALLER_MODE: Memory = { base: STACK, offset: 8 * PARAMETERS.length };
const OUR_MODE: Memory = { base: STACK, offset: CALLER_MODE.offset + 4 };
const FRAME_BYTES = CALLER_MODE.offset + 8;
/** Round to nearest with exceptions masked, and flush subnormals, which slow some processors thirtyfold. */
const MXCSR = 0x9fc0;
const LESS_THAN = 0x11;

/** Operations that are one instruction: the result, then the inputs or the address. */
const DIRECT: Partial<Record<Op, string>> = {
  add: 'vaddps',
  sub: 'vsubps',
  mul: 'vmulps',
  div: 'vdivps',
  sqrt: 'vsqrtps',
  min: 'vminps',
  max: 'vmaxps',
  addInt: 'vpaddd',
  subInt: 'vpsubd',
  mulInt: 'vpmulld',
  maxInt: 'vpmaxsd',
  addShorts: 'vpaddw',
  and: 'vandps',
  or: 'vorps',
  xor: 'vxorps',
  dotShorts: 'vpmaddwd',
  dotBytePairs: 'vpmaddubsw',
  lookup: 'vpshufb',
  shuffle: 'vpermd',
  shiftLeft: 'vpslld',
  shiftRight: 'vpsrld',
  shiftRightSigned: 'vpsrad',
  toFloat: 'vcvtdq2ps',
  toNearestInt: 'vcvtps2dq',
  load: 'vmovups',
  broadcast: 'vbroadcastss',
  loadShorts: 'vpmovzxwd',
  loadHalves: 'vcvtph2ps',
};

/** Operations whose instruction overwrites the first input. */
const IN_PLACE: Partial<Record<Op, string>> = {
  fma: 'vfmadd231ps',
  dotBytes: 'vpdpbusd',
  dotBf16: 'vdpbf16ps',
  plus: 'add',
  minus: 'sub',
  halve: 'shr',
};

/** The low `bytes` of a vector register. */
const low = (register: Argument, bytes: number): string =>
  (bytes > 32 ? 'z' : bytes > 16 ? 'y' : 'x') + `${register}`.slice(1);

class Lowering {
  private readonly assembler: Assembler;
  private readonly wide: boolean;
  private readonly vectorBytes: number;
  private readonly registers: Map<Register, number>;
  private readonly constants = new Map<string, Argument>();
  private readonly loopStarts: number[] = [];
  private readonly openBranches: (() => void)[] = [];

  constructor(
    private readonly instructions: readonly Instruction[],
    private readonly target: Capabilities,
  ) {
    this.vectorBytes = 4 * target.lanes;
    this.wide = this.vectorBytes === 64;
    this.assembler = new Assembler(this.wide);
    this.registers = allocateRegisters(instructions, { int: INT_REGISTERS, vector: range(target.vectorRegisters) });
  }

  run(): Code {
    const constants = constantsByUse(this.instructions);
    for (const constant of constants) {
      this.constants.set(constantKey(constant), { base: 'rip', offset: this.assembler.position });
      this.assembler.data(new Uint8Array(Uint32Array.from(laneWords(constant, this.target.lanes)).buffer));
    }
    const entry = this.assembler.position;
    const used = { int: new Set<number>(), vector: new Set<number>() };
    for (const [{ kind }, number] of this.registers) used[kind].add(number);
    const saved = CALLEE_SAVED.filter((number) => used.int.has(number)).map((number) => `r${number}`);

    for (const register of saved) this.emit('push', register);
    this.emit('sub', STACK, FRAME_BYTES);
    for (const [i, register] of PARAMETERS.entries()) this.emit('mov', { base: STACK, offset: 8 * i }, register);
    this.emit('vstmxcsr', CALLER_MODE);
    this.emit('mov', 'r0d', MXCSR);
    this.emit('mov', OUR_MODE, 'r0d');
    this.emit('vldmxcsr', OUR_MODE);
    for (const [i, constant] of constants.slice(0, this.target.vectorRegisters - used.vector.size).entries()) {
      const spare = this.vectorName(used.vector.size + i);
      this.copy(spare, this.argument(constant));
      this.constants.set(constantKey(constant), spare);
    }

    for (const instruction of this.instructions) this.lower(instruction);

    this.emit('vldmxcsr', CALLER_MODE);
    this.emit('vzeroupper');
    this.emit('add', STACK, FRAME_BYTES);
    for (const register of saved.reverse()) this.emit('pop', register);
    this.emit('retnq');
    const bytes = this.assembler.finish();
    return { bytes, entry, listing: () => disassemble(bytes, entry) };
  }

  private emit(mnemonic: string, ...args: Argument[]): void {
    this.assembler.emit(mnemonic, args);
  }

  private vectorName(number: number): string {
    return `${this.wide ? 'z' : 'y'}mm${number}`;
  }

  private argument(operand: Operand): Argument {
    if (typeof operand === 'number') return operand;
    if (isConstant(operand)) return this.constants.get(constantKey(operand)) as Argument;
    const number = this.registers.get(operand) as number;
    return operand.kind === 'int' ? `r${number}` : this.vectorName(number);
  }

  private copy(to: string, from: Argument): void {
    if (to !== from) this.emit(to[0] === 'r' ? 'mov' : 'vmovaps', typeof from === 'number' ? `${to}d` : to, from);
  }

  private lower({ op, result, inputs, address }: Instruction): void {
    const to = result ? (this.argument(result) as string) : '';
    const args = inputs.map((input) => this.argument(input));
    const memory = address && { base: this.argument(address.base) as string, offset: address.offset };
    if (DIRECT[op]) this.emit(DIRECT[op], to, ...(memory ? [memory] : args));
    else if (IN_PLACE[op]) {
      this.copy(to, args[0]);
      this.emit(IN_PLACE[op], to, ...args.slice(1));
    } else if (memory) this.access(op, to, args, memory);
    else if (result) this.compute(op, to, args);
    else this.branch(op, args);
  }

  private access(op: Op, to: string, [a, b]: Argument[], memory: Memory): void {
    const sized = (register: Argument, bytes: Argument): string =>
      register + (bytes === 8 ? '' : bytes === 4 ? 'd' : 'w');
    if (op === 'read') this.emit('mov', sized(to, a), memory);
    else if (op === 'write') this.emit('mov', memory, sized(a, b));
    else if (op === 'prefetch') this.emit(a === 1 ? 'prefetcht0' : 'prefetcht1', memory);
    else if (op === 'store') this.emit(b === 4 ? 'vmovd' : b === 8 ? 'vmovq' : 'vmovups', memory, low(a, b as number));
    else if (!this.wide) this.emit('vmaskmovps', ...(op === 'loadMasked' ? [to, b, memory] : [memory, b, a]));
    else {
      this.emit('vpmovd2m', 'k1', b);
      if (op === 'loadMasked') this.assembler.emit('vmovups', [to, memory], { mask: 'zero' });
      else this.assembler.emit('vmovups', [memory, a], { mask: 'merge' });
    }
  }

  private compute(op: Op, to: string, [a, b, c, d]: Argument[]): void {
    if (op === 'move') this.copy(to, a);
    else if (op === 'parameter') this.emit('mov', to, { base: STACK, offset: 8 * (a as number) });
    else if (op === 'times' && typeof b === 'number') this.emit('imul', to, a, b);
    else if (op === 'times' || op === 'least') {
      this.copy(to, a);
      if (op === 'least') this.emit('cmp', to, b);
      this.emit(op === 'least' ? 'cmova' : 'imul', to, b);
    } else if (op === 'splat') {
      this.emit('vmovd', low(to, 16), `${a}d`);
      this.emit('vpbroadcastd', to, low(to, 16));
    } else if (op === 'ifLess' && this.wide) {
      this.emit('vcmpps', 'k1', a, b, LESS_THAN);
      this.assembler.emit('vblendmps', [to, c, d], { mask: 'merge' });
    } else if (op === 'ifLess') {
      this.emit('vcmpps', to, a, b, LESS_THAN);
      this.emit('vblendvps', to, c, d, to);
    } else this.narrow(op === 'narrowBytes', to, a);
  }

  private narrow(toBytes: boolean, to: string, from: Argument): void {
    if (this.wide) {
      this.emit(toBytes ? 'vpmovdb' : 'vpmovdw', low(to, toBytes ? 16 : 32), from);
      return;
    }
    // AVX2 packs within each half, so the halves are then brought together.
    this.emit(toBytes ? 'vpackssdw' : 'vpackusdw', to, from, from);
    this.emit('vpermq', to, to, 0b1000);
    if (toBytes) this.emit('vpacksswb', to, to, to);
  }

  private branch(op: Op, args: Argument[]): void {
    if (args.length > 0) this.emit('cmp', ...args);
    if (op === 'loop') this.loopStarts.push(this.assembler.position);
    else if (op === 'repeatIfLess') this.assembler.jump('jb', this.loopStarts.pop());
    else if (op === 'beginIfLess') this.openBranches.push(this.assembler.jump('jae'));
    else {
      const land = this.openBranches.pop() as () => void;
      if (op === 'else') this.openBranches.push(this.assembler.jump('jmp'));
      land();
    }
  }
}

export function lowerToX86(instructions: readonly Instruction[], target: Capabilities): Code {
  return new Lowering(loadConstants(instructions), target).run();
}
