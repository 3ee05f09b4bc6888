/** Structured control flow as jumps, for the targets that have only those. */

import type { Op } from './ir.js';

export const BRANCHES: ReadonlySet<Op> = new Set(['loop', 'repeatIfLess', 'beginIfLess', 'else', 'endIf']);

/** A condition is on the comparison just before it. A jump ahead returns the function that makes it land. */
interface Jumps {
  position(): number;
  backIfLess(to: number): void;
  aheadUnlessLess(): () => void;
  ahead(): () => void;
}

/** Returns the function that takes each of a kernel's `BRANCHES` in turn. */
export function branchLowering(jumps: Jumps): (op: Op) => void {
  const loopStarts: number[] = [];
  const openBranches: (() => void)[] = [];
  return (op) => {
    if (op === 'loop') loopStarts.push(jumps.position());
    else if (op === 'repeatIfLess') jumps.backIfLess(loopStarts.pop() as number);
    else if (op === 'beginIfLess') openBranches.push(jumps.aheadUnlessLess());
    else {
      const land = openBranches.pop() as () => void;
      if (op === 'else') openBranches.push(jumps.ahead());
      land();
    }
  };
}
