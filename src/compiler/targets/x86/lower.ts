/** Turns instructions into x86-64 machine code, with AVX2 or AVX-512. */

import { BRANCHES, branchLowering } from '../../branches.js';
import { range } from '../../builder.js';
import {
  type Capabilities,
  type Code,
  type Constant,
  type Instruction,
  isConstant,
  laneWords,
  type Op,
  type Operand,
  PARAMETER_COUNT,
} from '../../ir.js';
import { type Allocation, allocateRegisters } from '../../registers.js';
import { type Argument, Assembler, int, isPhysical, K1, type Memory, type Physical, sized } from './assembler.js';
import { placeConstants } from './constants.js';
import { type Convention, RAX, RSP } from './conventions.js';

// The frame holds the parameters, the caller's floating-point mode, ours, and then the caller's vectors.
const CALLER_MODE: Memory = { base: RSP, offset: 8 * PARAMETER_COUNT };
const OUR_MODE: Memory = { base: RSP, offset: CALLER_MODE.offset + 4 };
const vectorSlot = (index: number): Memory => ({ base: RSP, offset: OUR_MODE.offset + 4 + 16 * index });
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
  zipLow: 'vunpcklps',
  zipHigh: 'vunpckhps',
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
  shiftIntRight: 'shr',
};

const lacking = (op: Op): Error => new Error(`x86 has no '${op}'`);

class Lowering {
  private readonly assembler: Assembler;
  private readonly wide: boolean;
  private readonly allocation: Allocation;
  private readonly homes = new Map<Constant, Argument>();
  private readonly jump = branchLowering({
    position: () => this.assembler.position,
    backIfLess: (to) => this.assembler.jump('jb', to),
    aheadUnlessLess: () => this.assembler.jump('jae'),
    ahead: () => this.assembler.jump('jmp'),
  });

  constructor(
    private readonly instructions: readonly Instruction[],
    private readonly target: Capabilities,
    private readonly convention: Convention,
  ) {
    this.wide = target.lanes === 16;
    this.assembler = new Assembler(this.wide);
    const ints = [...convention.callerSaved, ...convention.calleeSaved];
    this.allocation = allocateRegisters(instructions, { int: ints, vector: range(target.vectorRegisters) });
  }

  run(constants: readonly Constant[]): Code {
    const { assembler, target } = this;
    for (const constant of constants) {
      this.homes.set(constant, { offset: assembler.position });
      for (const word of laneWords(constant, target.lanes)) assembler.integer(word);
    }
    const entry = assembler.position;
    const { used } = this.allocation;
    const held = constants.slice(0, target.vectorRegisters - used.vector);
    const leave = this.enter(used.int, used.vector + held.length);
    for (const [i, constant] of held.entries()) {
      const spare = { number: used.vector + i, bytes: 4 * target.lanes };
      this.copy(spare, this.argument(constant));
      this.homes.set(constant, spare);
    }
    for (const instruction of this.instructions) this.lower(instruction);
    leave();
    return assembler.finish(entry);
  }

  /** Emits the start of a function that uses this many registers, and returns what emits its end. */
  private enter(ints: number, vectors: number): () => void {
    const { parameters, callerSaved, calleeSaved, calleeSavedVectors } = this.convention;
    const savedInts = calleeSaved.slice(0, Math.max(0, ints - callerSaved.length));
    const savedVectors = calleeSavedVectors.filter((n) => n < vectors).map((number) => ({ number, bytes: 16 }));
    const frameBytes = vectorSlot(savedVectors.length).offset;

    // Where indirect branches are tracked, one may land only on this. Elsewhere it does nothing.
    this.emit('endbr64');
    for (const number of savedInts) this.emit('push', int(number));
    this.emit('sub', int(RSP), frameBytes);
    for (const [i, number] of parameters.entries()) this.emit('mov', { base: RSP, offset: 8 * i }, int(number));
    for (const [i, vector] of savedVectors.entries()) this.emit('vmovups', vectorSlot(i), vector);
    this.emit('vstmxcsr', CALLER_MODE);
    this.emit('mov', int(RAX, 4), MXCSR);
    this.emit('mov', OUR_MODE, int(RAX, 4));
    this.emit('vldmxcsr', OUR_MODE);

    return () => {
      this.emit('vldmxcsr', CALLER_MODE);
      this.emit('vzeroupper');
      for (const [i, vector] of savedVectors.entries()) this.emit('vmovups', vector, vectorSlot(i));
      this.emit('add', int(RSP), frameBytes);
      for (const number of savedInts.reverse()) this.emit('pop', int(number));
      this.emit('ret');
    };
  }

  private emit(mnemonic: string, ...args: Argument[]): void {
    this.assembler.emit(mnemonic, args);
  }

  private argument = (operand: Operand): Argument => {
    if (typeof operand === 'number') return operand;
    if (isConstant(operand)) return this.homes.get(operand) as Argument;
    return { number: this.allocation.numbers[operand.id], bytes: operand.kind === 'int' ? 8 : 4 * this.target.lanes };
  };

  private copy(to: Physical, from: Argument): void {
    if (!isPhysical(from) || from.number !== to.number) this.emit(to.bytes === 8 ? 'mov' : 'vmovaps', to, from);
  }

  private lower({ op, result, inputs, address }: Instruction): void {
    const to = (result && this.argument(result)) as Physical;
    const args = inputs.map(this.argument);
    const memory = address && { base: this.allocation.numbers[address.base.id], offset: address.offset };
    if (DIRECT[op]) this.assembler.emit(DIRECT[op], memory ? [to, memory] : [to, ...args]);
    else if (IN_PLACE[op]) {
      this.copy(to, args[0]);
      args[0] = to;
      this.assembler.emit(IN_PLACE[op], args);
    } else if (memory) this.access(op, to, args[0], args[1], memory);
    else if (BRANCHES.has(op)) this.branch(op, args);
    else this.compute(op, to, args);
  }

  private access(op: Op, to: Physical, a: Argument, b: Argument, memory: Memory): void {
    if (op === 'read') this.emit('mov', sized(to, a as number), memory);
    else if (op === 'write') this.emit('mov', memory, sized(a, b as number));
    else if (op === 'prefetch') this.emit(a === 1 ? 'prefetcht0' : 'prefetcht1', memory);
    else if (op === 'store') {
      this.emit(b === 4 ? 'vmovd' : b === 8 ? 'vmovlps' : 'vmovups', memory, sized(a, Math.max(16, b as number)));
    } else if (op === 'loadMasked') this.moveMasked(to, memory, b, 'zero');
    else if (op === 'storeMasked') this.moveMasked(memory, a, b, 'merge');
    else throw lacking(op);
  }

  private moveMasked(to: Argument, from: Argument, mask: Argument, masking: 'zero' | 'merge'): void {
    if (this.wide) {
      this.emit('vpmovd2m', K1, mask);
      this.assembler.emit('vmovups', [to, from], masking);
    } else this.emit('vmaskmovps', to, mask, from);
  }

  private compute(op: Op, to: Physical, [a, b, c, d]: Argument[]): void {
    if (op === 'move') this.copy(to, a);
    else if (op === 'parameter') this.emit('mov', to, { base: RSP, offset: 8 * (a as number) });
    else if (op === 'times' && typeof b === 'number') this.emit('imul', to, a, b);
    else if (op === 'times' || op === 'least') {
      this.copy(to, a);
      if (op === 'least') this.emit('cmp', to, b);
      this.emit(op === 'least' ? 'cmova' : 'imul', to, b);
    } else if (op === 'splat') {
      this.emit('vmovd', sized(to, 16), sized(a, 4));
      this.emit('vpbroadcastd', to, sized(to, 16));
    } else if (op === 'ifLess' && this.wide) {
      this.emit('vcmpps', K1, a, b, LESS_THAN);
      this.assembler.emit('vblendmps', [to, c, d], 'merge');
    } else if (op === 'ifLess') {
      this.emit('vcmpps', to, a, b, LESS_THAN);
      this.emit('vblendvps', to, c, d, to);
    } else if (op === 'evenGroups' || op === 'oddGroups') {
      const [even, odd] = Int8Array.from(this.wide ? [0x88, 0xdd] : [0x20, 0x31]);
      this.emit(this.wide ? 'vshuff32x4' : 'vperm2f128', to, a, b, op === 'evenGroups' ? even : odd);
    } else if (op === 'narrowBytes' || op === 'narrowShorts') this.narrow(op === 'narrowBytes', to, a);
    else throw lacking(op);
  }

  private narrow(toBytes: boolean, to: Physical, from: Argument): void {
    if (this.wide) {
      this.emit(toBytes ? 'vpmovdb' : 'vpmovdw', sized(to, toBytes ? 16 : 32), from);
      return;
    }
    // AVX2 packs within each half, so the halves are then brought together.
    this.emit(toBytes ? 'vpackssdw' : 'vpackusdw', to, from, from);
    this.emit('vpermq', to, to, 0b1000);
    if (toBytes) this.emit('vpacksswb', to, to, to);
  }

  private branch(op: Op, args: Argument[]): void {
    if (args.length > 0) this.emit('cmp', ...args);
    this.jump(op);
  }
}

export function lowerToX86(instructions: readonly Instruction[], target: Capabilities, convention: Convention): Code {
  const placed = placeConstants(instructions);
  return new Lowering(placed.instructions, target, convention).run(placed.constants);
}
