/** An x86 instruction can read only its last source from memory. This decides where each constant comes from. */

import { type Constant, type Instruction, isConstant, type Op, type Operand, type Register } from '../../ir.js';

export const constantKey = (constant: Constant): string => constant.words.join();

/** The inputs that may be in memory, where that is not just the last. A first input here is copied to the result. */
const FROM_MEMORY: Partial<Record<Op, readonly number[]>> = {
  fma: [0, 2],
  dotBytes: [0, 2],
  dotBf16: [0, 2],
  ifLess: [1, 3],
};

/** Loads each constant that must be in a register just before its use. */
export function loadConstants(instructions: readonly Instruction[]): Instruction[] {
  return instructions.flatMap((instruction) => {
    const loads: Instruction[] = [];
    const allowed = FROM_MEMORY[instruction.op] ?? [instruction.inputs.length - 1];
    const inputs = instruction.inputs.map((input, position): Operand => {
      if (!isConstant(input) || allowed.includes(position)) return input;
      const result: Register = { kind: 'vector', id: -1 };
      loads.push({ op: 'move', result, inputs: [input] });
      return result;
    });
    return [...loads, { ...instruction, inputs }];
  });
}

/** The distinct constants, with those that would gain most from a spare register first. */
export function constantsByUse(instructions: readonly Instruction[]): Constant[] {
  const uses = new Map<string, { constant: Constant; weight: number }>();
  let weight = 1;
  for (const { op, inputs } of instructions) {
    if (op === 'loop') weight *= 8;
    if (op === 'repeatIfLess') weight /= 8;
    for (const constant of inputs.filter(isConstant)) {
      const key = constantKey(constant);
      uses.set(key, { constant, weight: weight + (uses.get(key)?.weight ?? 0) });
    }
  }
  return [...uses.values()].sort((a, b) => b.weight - a.weight).map(({ constant }) => constant);
}
