/**
 * Turns instructions into arm64 machine code. It leaves x18, x29 and x30 alone, so that the same code follows the
 * calling conventions of Linux, macOS and Windows.
 */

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
  type Register,
} from '../../ir.js';
import { type Allocation, allocateRegisters } from '../../registers.js';
import { Assembler, fits, SCRATCH } from './assembler.js';
import { type LaneInputs, OVERWRITES_FIRST, shareLoads } from './loads.js';
import { FORMS, type FormName } from './opcodes.js';
import { type NeonInstruction, rewriteForNeon } from './rewrite.js';

export interface Neon extends Capabilities {
  /** Without one, `dotBytes` takes four instructions and the last two vector registers. */
  readonly byteDot?: 'sdot' | 'usdot';
}

const numbersFrom = (first: number, count: number): number[] => range(count).map((i) => first + i);

// The parameters stay in the registers that they come in.
const CALLER_SAVED = { int: numbersFrom(PARAMETER_COUNT, 12), vector: [...range(8), ...numbersFrom(16, 16)] };
const CALLEE_SAVED = { int: numbersFrom(19, 10), vector: numbersFrom(8, 8) };
const CALLER_MODE = 17;
const [LOW_PRODUCTS, HIGH_PRODUCTS] = [30, 31];

/** Round to nearest with no traps, and flush subnormals as the x86 target does. */
const FPCR = 1 << 24;

const isZero = ({ words }: Constant): boolean => words.every((word) => word === 0);

const lacking = (op: Op): Error => new Error(`arm64 has no '${op}'`);

/** For an operation that is one instruction. */
function formOf(op: Op): FormName {
  if (op in FORMS) return op as FormName;
  throw lacking(op);
}

class Lowering {
  private readonly assembler: Assembler;
  private readonly allocation: Allocation;
  private readonly constantOffsets = new Map<Constant, number>();
  private readonly jump = branchLowering({
    position: () => this.assembler.position,
    backIfLess: (to) => this.emit('jumpIfLess', to - this.assembler.position),
    aheadUnlessLess: () => this.assembler.jumpAhead('jumpUnlessLess'),
    ahead: () => this.assembler.jumpAhead('jump'),
  });

  constructor(
    private readonly instructions: readonly NeonInstruction[],
    private readonly target: Neon,
  ) {
    const data: number[] = [];
    for (const { inputs } of instructions) {
      if (!isConstant(inputs[0]) || this.constantOffsets.has(inputs[0])) continue;
      this.constantOffsets.set(inputs[0], 4 * data.length);
      data.push(...laneWords(inputs[0], target.lanes));
    }
    this.assembler = new Assembler(data);
    this.allocation = allocateRegisters(instructions, {
      int: [...CALLER_SAVED.int, ...CALLEE_SAVED.int],
      vector: [...CALLER_SAVED.vector, ...CALLEE_SAVED.vector].filter((number) => number < target.vectorRegisters),
    });
  }

  run(): Code {
    const [ints, vectors] = [this.savedPairs('int'), this.savedPairs('vector')];
    for (const first of ints) this.emit('pushInts', first, first + 1);
    for (const first of vectors) this.emit('pushVectors', first, first + 1);
    this.emit('readMode', CALLER_MODE);
    this.emit('writeMode', this.assembler.integer(SCRATCH, FPCR));

    for (const instruction of this.instructions) this.lower(instruction);

    this.emit('writeMode', CALLER_MODE);
    for (const first of vectors.reverse()) this.emit('popVectors', first, first + 1);
    for (const first of ints.reverse()) this.emit('popInts', first, first + 1);
    this.emit('ret');
    return this.assembler.finish();
  }

  /** The first of each pair of the caller's registers that the kernel writes to. */
  private savedPairs(kind: Register['kind']): number[] {
    const written = new Set(this.instructions.map(({ result }) => result?.kind === kind && this.number(result)));
    return CALLEE_SAVED[kind].filter((number, i) => i % 2 === 0 && written.has(number));
  }

  private emit(form: FormName, ...operands: number[]): void {
    this.assembler.emit(form, ...operands);
  }

  /** A register's number, or an immediate. */
  private number = (operand: Operand): number =>
    typeof operand === 'number' ? operand : this.allocation.numbers[(operand as Register).id];

  private inRegister(operand: Operand): number {
    return typeof operand === 'number' ? this.assembler.integer(SCRATCH, operand) : this.number(operand);
  }

  private lower(instruction: NeonInstruction): void {
    const { op, result, inputs, address } = instruction;
    if (address) this.access(instruction, this.number(address.base), address.offset);
    else if (BRANCHES.has(op)) this.branch(op, inputs);
    else if (!result) throw lacking(op);
    else if (result.kind === 'int') this.scalar(op, this.number(result), inputs);
    else if (isConstant(inputs[0])) this.constant(this.number(result), inputs[0]);
    else this.compute(instruction, this.number(result), inputs.map(this.number));
  }

  private constant(to: number, constant: Constant): void {
    if (isZero(constant)) this.emit('clear', to);
    else this.emit('literal', to, (this.constantOffsets.get(constant) as number) - this.assembler.position);
  }

  private compute({ op, lane, ofBytes }: NeonInstruction, to: number, operands: number[]): void {
    const [a, b, c, d] = operands;
    const multiply = (form: FormName, x: number, y: number): void =>
      lane === undefined ? this.emit(form, to, x, y) : this.emit(`${form}ByLane` as FormName, to, x, y, lane);
    if ((op === 'move' || OVERWRITES_FIRST.has(op)) && to !== a) this.emit('or', to, a, a);
    switch (op) {
      case 'move':
        break;
      case 'mul':
        multiply('mul', a, b);
        break;
      case 'fma':
      case 'dotBf16':
        multiply(op === 'fma' ? 'fmla' : 'bfdot', b, c);
        break;
      case 'dotBytes':
        if (this.target.byteDot) multiply(this.target.byteDot, b, c);
        else this.dotBytesInShorts(to, b, c);
        break;
      case 'ifLess':
        this.emit('fcmgt', to, b, a);
        this.emit('bsl', to, d, c);
        break;
      case 'narrowBytes':
        this.emit('narrowShorts', to, a);
        this.emit('shortsToBytes', to, to);
        break;
      default:
        this.emit(ofBytes ? 'shiftBytesRight' : formOf(op), to, ...operands);
    }
  }

  /** Two products fit a short, since no activation is −128. */
  private dotBytesInShorts(sum: number, a: number, b: number): void {
    this.emit('smull', LOW_PRODUCTS, a, b);
    this.emit('smull2', HIGH_PRODUCTS, a, b);
    this.emit('addp', LOW_PRODUCTS, LOW_PRODUCTS, HIGH_PRODUCTS);
    this.emit('sadalp', sum, LOW_PRODUCTS);
  }

  private access({ op, result, inputs }: Instruction, base: number, offset: number): void {
    const { assembler } = this;
    const [a, b] = inputs.map(this.number);
    const to = (result && this.number(result)) as number;
    const move = (form: string, register: number): void => assembler.access(form as FormName, register, base, offset);
    if (op === 'load' || op === 'read') move(`${op}${a ?? 16}`, to);
    else if (op === 'store' || op === 'write') move(`${op}${b}`, a);
    else if (op === 'prefetch') move(op, 2 * (a - 1));
    else if (op === 'broadcast') this.emit('ld1r', to, assembler.pointer(base, offset));
    else if (op === 'loadShorts' || op === 'loadHalves') {
      move('load8', to);
      this.emit(op === 'loadShorts' ? 'widenShorts' : 'widenHalves', to, to);
    } else if (op === 'loadMasked' || op === 'storeMasked') {
      if (result) this.emit('clear', to);
      for (const lane of range(this.target.lanes)) {
        this.emit('umov', SCRATCH, b, lane);
        const land = assembler.jumpAhead('jumpIfZero', SCRATCH);
        this.emit(result ? 'loadLane' : 'storeLane', to ?? a, lane, assembler.pointer(base, offset + 4 * lane));
        land();
      }
    } else throw lacking(op);
  }

  private scalar(op: Op, to: number, [first, second]: readonly Operand[]): void {
    const [a, b] = [first, second ?? 0].map(this.number);
    const immediate = typeof second === 'number';
    if (op === 'move' && typeof first === 'number') this.assembler.integer(to, a);
    else if (op === 'move' || op === 'parameter' || (immediate && b === (op === 'times' ? 1 : 0))) {
      if (to !== a) this.emit('mov', to, a);
    } else if (op === 'least') {
      this.emit('compare', a, b);
      this.emit('selectIfLess', to, a, b);
    } else if (op === 'shiftIntRight') this.emit(op, to, a, b);
    else if (immediate && (op === 'plus' || op === 'minus')) this.assembler.addInteger(to, a, op === 'plus' ? b : -b);
    else if (immediate && op === 'times' && fits('shiftIntLeft', Math.log2(b)))
      this.emit('shiftIntLeft', to, a, Math.log2(b));
    else this.emit(formOf(op), to, a, this.inRegister(second));
  }

  private branch(op: Op, [a, b]: readonly Operand[]): void {
    if (typeof b === 'number' && fits('compareSmall', b)) this.emit('compareSmall', this.number(a), b);
    else if (b !== undefined) this.emit('compare', this.number(a), this.inRegister(b));
    this.jump(op);
  }
}

export function lowerToArm64(instructions: readonly Instruction[], target: Neon): Code {
  const laneInputs: LaneInputs = { mul: [0, 1], fma: [1, 2], dotBf16: [1, 2], dotBytes: target.byteDot && [2] };
  return new Lowering(shareLoads(rewriteForNeon(instructions), target.vectorRegisters, laneInputs), target).run();
}
