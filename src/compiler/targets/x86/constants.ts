/** An x86 instruction can read only its last source from memory. This decides where each constant comes from. */

import { type Constant, type Instruction, isConstant, type Op, type Operand, type Register } from '../../ir.js';

/** The inputs that may be in memory, where that is not just the last. A first input here is copied to the result. */
const FROM_MEMORY: Partial<Record<Op, readonly number[]>> = {
  fma: [0, 2],
  dotBytes: [0, 2],
  dotBf16: [0, 2],
  ifLess: [1, 3],
};

interface PlacedConstants {
  /** With a load before each use of a constant that must be in a register. */
  readonly instructions: Instruction[];
  /** Those that would gain most from a spare register come first. */
  readonly constants: Constant[];
}

export function placeConstants(original: readonly Instruction[]): PlacedConstants {
  const instructions: Instruction[] = [];
  const weights = new Map<Constant, number>();
  let weight = 1;
  let id = original.length;
  for (const instruction of original) {
    const { op, result, address } = instruction;
    if (op === 'loop') weight *= 8;
    if (op === 'repeatIfLess') weight /= 8;
    if (!instruction.inputs.some(isConstant)) {
      instructions.push(instruction);
      continue;
    }
    const inputs = instruction.inputs.map((input, position, all): Operand => {
      if (!isConstant(input)) return input;
      weights.set(input, weight + (weights.get(input) ?? 0));
      if (FROM_MEMORY[op]?.includes(position) ?? position === all.length - 1) return input;
      const loaded: Register = { kind: 'vector', id: id++ };
      instructions.push({ op: 'move', result: loaded, inputs: [input], address: undefined });
      return loaded;
    });
    instructions.push({ op, result, inputs, address });
  }
  return { instructions, constants: [...weights].sort((a, b) => b[1] - a[1]).map(([constant]) => constant) };
}
