import type {
  AccumulateOp,
  Address,
  BinaryOp,
  Capabilities,
  Constant,
  Instruction,
  Int,
  IntBytes,
  LoadOp,
  Op,
  Operand,
  Register,
  ScalarOp,
  ShiftOp,
  UnaryOp,
  Vector,
} from './ir.js';

/** Where a vector is wanted, a number is that float in every lane. Use `bits` for integers. */
type Lanes = Vector | Constant | number;
export type Scalar = Int | number;

const constants = new Map<number | string, Constant>();

/** Equal constants are the same object. */
export function bits(...words: number[]): Constant {
  const key = words.length === 1 ? words[0] | 0 : words.join();
  const constant = constants.get(key) ?? { kind: 'constant', words };
  constants.set(key, constant);
  return constant;
}

const oneFloat = new Float32Array(1);
const oneWord = new Int32Array(oneFloat.buffer);

export function floatBits(value: number): number {
  oneFloat[0] = value;
  return oneWord[0];
}

export const at = (base: Int, offset = 0): Address => ({ base, offset });
export const range = (count: number): number[] => [...Array(count).keys()];

const asOperand = (value: Lanes): Operand => (typeof value === 'number' ? bits(floatBits(value)) : value);

/** Records a kernel. TypeScript's own loops and conditions run while it is built, and so unroll and specialise it. */
export class Builder {
  readonly instructions: Instruction[] = [];
  readonly vectorBytes: number;

  constructor(readonly target: Capabilities) {
    this.vectorBytes = 4 * target.lanes;
  }

  private effect(op: Op, inputs: Operand[], address?: Address): void {
    this.instructions.push({ op, result: undefined, inputs, address });
  }

  private value<R extends Register>(kind: R['kind'], op: Op, inputs: Operand[], address?: Address): R {
    const result = { kind, id: this.instructions.length } as R;
    this.instructions.push({ op, result, inputs, address });
    return result;
  }

  // Variables

  int(initial: Scalar): Int {
    return this.value('int', 'move', [initial]);
  }

  vector(initial: Lanes): Vector {
    return this.value('vector', 'move', [asOperand(initial)]);
  }

  /** If `value` was made by the last instruction, that one now writes to `variable`, and `value` is spent. */
  set<R extends Register>(variable: R, value: R): void {
    const last = this.instructions[this.instructions.length - 1];
    if (last.result === value && value.id === this.instructions.length - 1 && last.inputs.lastIndexOf(variable) <= 0) {
      this.instructions[value.id] = { op: last.op, result: variable, inputs: last.inputs, address: last.address };
    } else {
      this.instructions.push({ op: 'move', result: variable, inputs: [value], address: undefined });
    }
  }

  // Integers and pointers

  parameter(index: number): Int {
    return this.value('int', 'parameter', [index]);
  }

  scalar(op: ScalarOp, a: Int, b: Scalar): Int {
    return this.value('int', op, [a, b]);
  }

  plus = (a: Int, b: Scalar): Int => this.scalar('plus', a, b);
  minus = (a: Int, b: Scalar): Int => this.scalar('minus', a, b);
  times = (a: Int, b: Scalar): Int => this.scalar('times', a, b);
  least = (a: Int, b: Int): Int => this.scalar('least', a, b);

  /** a·b/c, where c is a power of two. */
  scaled(a: Int, b: number, c: number): Int {
    return b % c === 0 ? this.times(a, b / c) : this.scalar('shiftIntRight', this.times(a, b), Math.log2(c));
  }

  advance(variable: Int, by: Scalar): void {
    this.set(variable, this.plus(variable, by));
  }

  read(address: Address, bytes = this.target.pointerBytes): Int {
    return this.value('int', 'read', [bytes], address);
  }

  write(address: Address, value: Int, bytes: IntBytes): void {
    this.effect('write', [value, bytes], address);
  }

  // Control flow

  when(a: Int, below: Scalar, then: () => void, otherwise?: () => void): void {
    this.effect('beginIfLess', [a, below]);
    then();
    if (otherwise) {
      this.effect('else', []);
      otherwise();
    }
    this.effect('endIf', []);
  }

  /**
   * Keeps the updates that `body` makes to variables next to the loads that feed them. An engine that schedules for
   * itself would do all of a block's loads first, and spill them. A branch that is always taken ends its block.
   */
  fenced(body: () => void): void {
    if (this.target.reschedules) this.when(this.int(0), this.parameter(0), body);
    else body();
  }

  /** Runs `body` once, then again while `variable` is below what `body` returns. */
  repeatWhileBelow(variable: Int, body: () => Scalar): void {
    this.effect('loop', []);
    this.effect('repeatIfLess', [variable, body()]);
  }

  /** Counts from 0 while below `end`, but at least once. An `end` given as a function needs no register meanwhile. */
  loop(end: Scalar | (() => Int), step: number, body: (index: Int) => void): void {
    const index = this.int(0);
    this.repeatWhileBelow(index, () => {
      body(index);
      this.advance(index, step);
      return typeof end === 'function' ? end() : end;
    });
  }

  /**
   * Maps independent items, with their instructions dealt in turn. A processor looks only so far ahead, and would
   * otherwise wait on one long chain of results at a time. `build` has no control flow.
   */
  inLockstep<T, R>(items: readonly T[], build: (item: T, index: number) => R): R[] {
    const start = this.instructions.length;
    const chains: Instruction[][] = [];
    const results = items.map((item, index) => {
      const before = this.instructions.length;
      const result = build(item, index);
      chains.push(this.instructions.slice(before));
      return result;
    });
    let position = start;
    for (let turn = 0; position < this.instructions.length; turn++) {
      for (const chain of chains) if (turn < chain.length) this.instructions[position++] = chain[turn];
    }
    return results;
  }

  // Vectors in memory

  load(address: Address, op: LoadOp = 'load'): Vector {
    return this.value('vector', op, [], address);
  }

  broadcast = (address: Address): Vector => this.load(address, 'broadcast');

  /** Stores the low `bytes` of a vector. */
  store(address: Address, value: Vector, bytes = this.vectorBytes): void {
    this.effect('store', [value, bytes], address);
  }

  /** All ones in the lanes that, counted from `first`, are below `count`. */
  laneMask(first: number, count: Int): Vector {
    const lanes = bits(...range(this.target.lanes).map((lane) => first + lane));
    return this.shift(
      'shiftRightSigned',
      this.binary('subInt', lanes, this.value<Vector>('vector', 'splat', [count])),
      31,
    );
  }

  /** Lanes outside the mask are zero, and their memory is not touched. */
  loadMasked(address: Address, mask: Vector): Vector {
    return this.value('vector', 'loadMasked', [0, mask], address);
  }

  storeMasked(address: Address, value: Vector, mask: Vector): void {
    this.effect('storeMasked', [value, mask], address);
  }

  /** Asks for a line in the cache of this level, 1 or 2. Any address is safe. */
  prefetch(address: Address, level: number): void {
    if (this.target.prefetch) this.effect('prefetch', [level], address);
  }

  // Vector arithmetic

  unary(op: UnaryOp, a: Vector): Vector {
    return this.value('vector', op, [a]);
  }

  binary(op: BinaryOp, a: Lanes, b: Lanes): Vector {
    return this.value('vector', op, [asOperand(a), asOperand(b)]);
  }

  accumulate(op: AccumulateOp, sum: Lanes, a: Lanes, b: Lanes): Vector {
    return this.value('vector', op, [sum, a, b].map(asOperand));
  }

  shift(op: ShiftOp, a: Vector, count: number): Vector {
    return count === 0 ? a : this.value('vector', op, [a, count]);
  }

  /** Moves the bits at position `from` to position `to`. */
  moveBits(a: Vector, from: number, to: number): Vector {
    return to > from ? this.shift('shiftLeft', a, to - from) : this.shift('shiftRight', a, from - to);
  }

  add = (a: Lanes, b: Lanes): Vector => this.binary('add', a, b);
  sub = (a: Lanes, b: Lanes): Vector => this.binary('sub', a, b);
  mul = (a: Lanes, b: Lanes): Vector => this.binary('mul', a, b);
  div = (a: Lanes, b: Lanes): Vector => this.binary('div', a, b);
  min = (bound: Lanes, x: Lanes): Vector => this.binary('min', bound, x);
  max = (bound: Lanes, x: Lanes): Vector => this.binary('max', bound, x);
  fma = (a: Lanes, b: Lanes, c: Lanes): Vector => this.accumulate('fma', c, a, b);
  mask = (a: Vector, word: number): Vector => this.binary('and', a, bits(word));
  or = (a: Vector, b: Lanes): Vector => this.binary('or', a, b);
  abs = (a: Vector): Vector => this.mask(a, 0x7fffffff);
  round = (a: Vector): Vector => this.unary('toFloat', this.unary('toNearestInt', a));

  ifLess(a: Lanes, b: Lanes, then: Lanes, otherwise: Lanes): Vector {
    return this.value('vector', 'ifLess', [a, b, otherwise, then].map(asOperand));
  }

  powerOfTwo(n: Vector): Vector {
    // Adding 2²³ leaves a whole number in the low bits, from where it is shifted into the exponent.
    return this.shift('shiftLeft', this.add(n, 2 ** 23 + 127), 23);
  }

  shuffle(a: Vector, source: (lane: number) => number): Vector {
    return this.binary('shuffle', bits(...range(this.target.lanes).map(source)), a);
  }

  /** Combines all lanes of all the vectors, and leaves the result in every lane. */
  reduce(op: BinaryOp, vectors: readonly Vector[]): Vector {
    let all = vectors.reduce((a, b) => this.binary(op, a, b));
    for (let distance = this.target.lanes / 2; distance >= 1; distance /= 2) {
      all = this.binary(
        op,
        all,
        this.shuffle(all, (lane) => lane ^ distance),
      );
    }
    return all;
  }
}
