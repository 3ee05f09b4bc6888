/** Linear-scan register allocation. Nothing is ever spilled: a kernel that does not fit is a fault in its tiling. */

import { type Instruction, isRegister, type Register } from './ir.js';

const registersOf = ({ result, inputs, address }: Instruction): Register[] =>
  [result, address?.base, ...inputs].filter(isRegister);

/** For each instruction, the registers that are not needed after it. */
function lastUses(instructions: readonly Instruction[]): Register[][] {
  const first = new Map<Register, number>();
  const last = new Map<Register, number>();
  const loopStarts: number[] = [];
  instructions.forEach((instruction, position) => {
    for (const register of registersOf(instruction)) {
      if (!first.has(register)) first.set(register, position);
      last.set(register, position);
    }
    if (instruction.op === 'loop') loopStarts.push(position);
    if (instruction.op === 'repeatIfLess') {
      // What comes from outside a loop is needed again in its next round.
      const start = loopStarts.pop() as number;
      for (const [register, born] of first) {
        if (born > start) break;
        if ((last.get(register) as number) > start) last.set(register, position);
      }
    }
  });
  const ending = instructions.map((): Register[] => []);
  for (const [register, position] of last) ending[position].push(register);
  return ending;
}

/** Gives each virtual register one of `available`, the earliest that is free. */
export function allocateRegisters(
  instructions: readonly Instruction[],
  available: Record<Register['kind'], readonly number[]>,
): Map<Register, number> {
  const assigned = new Map<Register, number>();
  const busy = { int: new Set<number | undefined>(), vector: new Set<number | undefined>() };
  lastUses(instructions).forEach((ending, position) => {
    const { op, result, inputs } = instructions[position];
    let inherited: Register | undefined;
    if (result && !assigned.has(result)) {
      const [first] = inputs;
      const spent = isRegister(first) && first.kind === result.kind && ending.includes(first);
      inherited = spent && inputs.lastIndexOf(first) === 0 ? first : undefined;
      const register = inherited
        ? assigned.get(inherited)
        : available[result.kind].find((r) => !busy[result.kind].has(r));
      if (register === undefined) {
        throw new Error(
          `a kernel needs more than ${available[result.kind].length} ${result.kind} registers at '${op}'`,
        );
      }
      assigned.set(result, register);
      busy[result.kind].add(register);
    }
    for (const register of ending) if (register !== inherited) busy[register.kind].delete(assigned.get(register));
  });
  return assigned;
}
