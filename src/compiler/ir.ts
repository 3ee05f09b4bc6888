/** A kernel is a flat list of instructions over virtual registers, with structured control flow. */

/** A pointer-sized unsigned integer. */
export interface Int {
  readonly kind: 'int';
  readonly id: number;
}

/** A vector of 32-bit lanes. As in hardware, it is the operation that says whether they are floats or integers. */
export interface Vector {
  readonly kind: 'vector';
  readonly id: number;
}

/** A vector filled by repeating these words. */
export interface Constant {
  readonly kind: 'constant';
  readonly words: readonly number[];
}

/** The sizes in which an integer is read or written. */
export type IntBytes = 4 | 8;

export type Register = Int | Vector;
/** A number is an immediate. */
export type Operand = Register | Constant | number;

export interface Address {
  readonly base: Int;
  readonly offset: number;
}

/** Lane-wise operations of two vectors. A name that ends in `Int` or `Shorts` is on 32-bit or 16-bit integers. */
export type BinaryOp =
  | 'add'
  | 'sub'
  | 'mul'
  | 'div'
  | 'min'
  | 'max'
  | 'addInt'
  | 'subInt'
  | 'mulInt'
  | 'maxInt'
  | 'addShorts'
  | 'and'
  | 'or'
  | 'xor'
  /** Sums pairs of signed 16-bit products into 32 bits. */
  | 'dotShorts'
  /** Sums pairs of unsigned × signed byte products into 16 bits, saturating. */
  | 'dotBytePairs'
  /** Each byte of the second vector, below 16, picks a byte of the first's 16. */
  | 'lookup'
  /** Each lane of the first vector, a constant, picks a lane of the second. */
  | 'shuffle'
  /** In each group of four lanes, the low two (or high two) of both vectors, in turn: a₀ b₀ a₁ b₁. */
  | 'zipLow'
  | 'zipHigh'
  /** The even (or odd) groups of four lanes of the first vector, then those of the second. Needs over four lanes. */
  | 'evenGroups'
  | 'oddGroups';

/** The first input plus products of the other two: floats, four bytes (the last input's signed), or two bfloat16s. */
export type AccumulateOp = 'fma' | 'dotBytes' | 'dotBf16';

export type ShiftOp = 'shiftLeft' | 'shiftRight' | 'shiftRightSigned';

/** `narrowShorts` takes lanes from 0 to 65535, `narrowBytes` from −128 to 127. Both pack them at the low end. */
export type UnaryOp = 'sqrt' | 'toFloat' | 'toNearestInt' | 'narrowShorts' | 'narrowBytes';

/** `loadShorts` zero-extends one 16-bit integer into each lane, and `loadHalves` widens one float16. */
export type LoadOp = 'load' | 'broadcast' | 'loadShorts' | 'loadHalves';

/** `least` is the unsigned minimum. */
export type ScalarOp = 'plus' | 'minus' | 'times' | 'least' | 'shiftIntRight';

export type Op =
  | BinaryOp
  | AccumulateOp
  | ShiftOp
  | UnaryOp
  | LoadOp
  | ScalarOp
  | 'move'
  | 'splat'
  | 'ifLess'
  | 'loadMasked'
  | 'storeMasked'
  | 'store'
  | 'prefetch'
  | 'parameter'
  | 'read'
  | 'write'
  | 'loop'
  | 'repeatIfLess'
  | 'beginIfLess'
  | 'else'
  | 'endIf';

export interface Instruction {
  readonly op: Op;
  /** May share a register with the first input, and with no other. */
  readonly result?: Register;
  readonly inputs: readonly Operand[];
  readonly address?: Address;
}

/** Every kernel takes this many integers, of which the first is never 0, and returns nothing. */
export const PARAMETER_COUNT = 4;

/** What kernels may ask about the machine. They never ask for its name. */
export interface Capabilities {
  readonly lanes: number;
  readonly vectorRegisters: number;
  readonly pointerBytes: IntBytes;
  /**
   * The widest integer product: `dotBytes`, `dotBytePairs`, or only `dotShorts`. The first factor of `dotBytes` is
   * unsigned with 'bytes', and signed with 'signedBytes'.
   */
  readonly integerDot: 'bytes' | 'signedBytes' | 'bytePairs' | 'shorts';
  readonly dotBf16: boolean;
  readonly loadHalves: boolean;
  readonly prefetch: boolean;
  /** Whether another compiler orders the instructions after ours. */
  readonly reschedules: boolean;
  /** Whether products can take a factor from one lane, so that four broadcasts need one load, held in a register. */
  readonly multipliesByLane?: boolean;
}

export interface Code {
  readonly bytes: Uint8Array;
  readonly entry: number;
  listing(): string;
}

export interface Target extends Capabilities {
  readonly name: string;
  compile(instructions: readonly Instruction[]): Code;
}

export const isRegister = (operand: Operand | undefined): operand is Register =>
  typeof operand === 'object' && operand.kind !== 'constant';

export const isConstant = (operand: Operand | undefined): operand is Constant =>
  typeof operand === 'object' && operand.kind === 'constant';

export const laneWords = ({ words }: Constant, lanes: number): number[] =>
  Array.from({ length: lanes }, (_, lane) => words[lane % words.length]);
