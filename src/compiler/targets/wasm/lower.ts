/** From our instructions to the stack machine's. Registers become locals, and the engine allocates the real ones. */

import { bits, range } from '../../builder.js';
import {
  type Address,
  type Code,
  type Constant,
  type Instruction,
  isRegister,
  laneWords,
  type Op,
  type Operand,
  PARAMETER_COUNT,
  type Register,
} from '../../ir.js';
import { assemble, type Name, type Step } from './assembler.js';

/** Operations that are one instruction on their inputs in order. */
const DIRECT: Partial<Record<Op, Name>> = {
  add: 'f32x4.add',
  sub: 'f32x4.sub',
  mul: 'f32x4.mul',
  div: 'f32x4.div',
  sqrt: 'f32x4.sqrt',
  addInt: 'i32x4.add',
  subInt: 'i32x4.sub',
  mulInt: 'i32x4.mul',
  maxInt: 'i32x4.max_s',
  addShorts: 'i16x8.add',
  and: 'v128.and',
  or: 'v128.or',
  xor: 'v128.xor',
  dotShorts: 'i32x4.dot_i16x8_s',
  lookup: 'i8x16.swizzle',
  shiftLeft: 'i32x4.shl',
  shiftRight: 'i32x4.shr_u',
  shiftRightSigned: 'i32x4.shr_s',
  toFloat: 'f32x4.convert_i32x4_s',
  splat: 'i32x4.splat',
  plus: 'i32.add',
  minus: 'i32.sub',
  times: 'i32.mul',
  shiftIntRight: 'i32.shr_u',
};

const LOADS: Partial<Record<Op, Name>> = {
  load: 'v128.load',
  broadcast: 'v128.load32_splat',
  loadShorts: 'v128.load16x4_u',
};

/** 1.5·2²³: a float in its range has no fraction, and holds the whole number added to it in its low bits. */
const ROUNDER = bits(0x4b400000);

/** An operand is pushed, and a name is an instruction with no immediates. */
type Item = Operand | Name | Step;

const step = (name: Name, ...immediates: number[]): Step => ({ name, immediates });

const pickLanes = (lanes: readonly number[]): Step =>
  step('i8x16.shuffle', ...lanes.flatMap((lane) => range(4).map((byte) => 4 * lane + byte)));

/** Leaves the instruction's result, if it has one, on the stack. */
function translate(instruction: Instruction, fused: boolean, local: (register: Register) => number): readonly Item[] {
  const { op, inputs, result } = instruction;
  const [a, b, c, d] = inputs;
  const access = (name: Name, value?: Operand, lane?: number, skip = 0): Item[] => {
    const { base, offset } = instruction.address as Address;
    const immediates = lane === undefined ? [] : [lane];
    return [base, ...(value === undefined ? [] : [value]), { name, offset: offset + skip, immediates }];
  };
  const eachMaskedLane = (then: (lane: number) => Item[]): Item[] =>
    range(4).flatMap((lane): Item[] => [b, step('i32x4.extract_lane', lane), 'if', ...then(lane), 'end']);

  if (DIRECT[op]) return [...inputs, DIRECT[op]];
  if (LOADS[op]) return access(LOADS[op]);
  switch (op) {
    case 'move':
      return inputs;
    case 'parameter':
      return [step('local.get', a as number)];
    case 'least':
      return [a, b, a, b, 'i32.lt_u', 'select'];
    case 'read':
      return access('i32.load');
    case 'write':
      return access('i32.store', a);
    case 'store':
      return b === 16 ? access('v128.store', a) : access(b === 8 ? 'v128.store64_lane' : 'v128.store32_lane', a, 0);
    case 'loadMasked': {
      const lanes = result as Register;
      const keep = step('local.set', local(lanes));
      const fill = eachMaskedLane((lane) => [...access('v128.load32_lane', lanes, lane, 4 * lane), keep]);
      return [bits(0), keep, ...fill, lanes];
    }
    case 'storeMasked':
      return eachMaskedLane((lane) => access('v128.store32_lane', a, lane, 4 * lane));
    case 'min':
    case 'max':
      return [b, a, `f32x4.p${op}`];
    case 'fma':
      return fused ? [b, c, a, 'f32x4.relaxed_madd'] : [a, b, c, 'f32x4.mul', 'f32x4.add'];
    case 'dotBytes':
      return [c, b, a, 'i32x4.relaxed_dot_i8x16_i7x16_add_s'];
    case 'dotBytePairs':
      return [b, a, 'i16x8.relaxed_dot_i8x16_i7x16_s'];
    case 'ifLess':
      return [d, c, a, b, 'f32x4.lt', 'v128.bitselect'];
    case 'toNearestInt':
      return [a, ROUNDER, 'f32x4.add', ROUNDER, 'i32x4.sub'];
    case 'narrowShorts':
      return [a, a, 'i16x8.narrow_i32x4_u'];
    case 'narrowBytes':
      return [a, a, step('i8x16.shuffle', ...range(16).map((i) => (4 * i) % 16))];
    case 'shuffle':
      return [b, b, pickLanes(laneWords(a as Constant, 4))];
    case 'zipLow':
      return [a, b, pickLanes([0, 4, 1, 5])];
    case 'zipHigh':
      return [a, b, pickLanes([2, 6, 3, 7])];
    case 'loop':
    case 'else':
      return [op];
    case 'repeatIfLess':
      return [a, b, 'i32.lt_u', step('br_if', 0), 'end'];
    case 'beginIfLess':
      return [a, b, 'i32.lt_u', 'if'];
    case 'endIf':
      return ['end'];
    default:
      throw new Error(`WebAssembly has no '${op}'`);
  }
}

/** With `fused`, a multiply-add is relaxed SIMD's one instruction. */
export function lower(instructions: readonly Instruction[], fused: boolean): Code {
  const registers = [...new Set(instructions.map(({ result }) => result).filter(isRegister))];
  const [ints, vectors] = ['int', 'vector'].map((kind) => registers.filter((register) => register.kind === kind));
  const indices = new Map(ints.concat(vectors).map((register, i) => [register, PARAMETER_COUNT + i]));
  const local = (register: Register): number => indices.get(register) as number;

  function stepOf(item: Item): Step {
    if (typeof item === 'string') return step(item);
    if (typeof item === 'number') return step('i32.const', item);
    if ('name' in item) return item;
    return isRegister(item) ? step('local.get', local(item)) : step('v128.const i32x4', ...laneWords(item, 4));
  }

  const steps: Step[] = [];
  for (const instruction of instructions) {
    for (const item of translate(instruction, fused, local)) steps.push(stepOf(item));
    if (instruction.result) steps.push(step('local.set', local(instruction.result)));
  }
  return assemble(steps, { ints: ints.length, vectors: vectors.length });
}
