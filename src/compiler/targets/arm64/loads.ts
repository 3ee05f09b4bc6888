/**
 * A broadcast from memory takes a turn from NEON's arithmetic. So products take their factor from one lane of a
 * register instead, and loads are shared while registers are free.
 */

import { BRANCHES } from '../../branches.js';
import { range } from '../../builder.js';
import { type Constant, isConstant, isRegister, type Op, type Operand, type Register } from '../../ir.js';
import { lastUses } from '../../registers.js';
import type { NeonInstruction } from './rewrite.js';

export const OVERWRITES_FIRST: ReadonlySet<Op> = new Set(['fma', 'dotBytes', 'dotBf16']);

const STORES: ReadonlySet<Op> = new Set(['store', 'storeMasked', 'write']);

/** A vector that comes from memory and is never changed. */
interface Load {
  readonly instruction: NeonInstruction;
  readonly position: number;
  /** Loads with the same source read the same memory at the same offsets. */
  readonly source: string;
  last: number;
  /** For a broadcast, whether every use can take one lane instead. */
  byLane: boolean;
  /** The earlier load that serves in its place, and in which lane. */
  servedBy?: { readonly load: Load; readonly lane: number };
  lanes: number;
}

/** The inputs that an operation can take by lane. They can be exchanged, and only the last is taken so. */
export type LaneInputs = Partial<Record<Op, readonly number[]>>;

/** By the id of their results, in the order of the kernel. */
function findLoads(
  instructions: readonly NeonInstruction[],
  last: number[],
  laneInputs: LaneInputs,
): Map<number, Load> {
  const loads = new Map<number, Load>();
  const lastWritten: number[] = [];
  let [lastBranch, lastStore] = [0, 0];
  for (const [position, instruction] of instructions.entries()) {
    const { op, result, inputs, address } = instruction;
    let laneTaken = false;
    for (let i = inputs.length - 1; i >= 0; i--) {
      const { id } = inputs[i] as Register;
      const load = loads.get(id);
      if (load && i === 0 && OVERWRITES_FIRST.has(op)) loads.delete(id);
      else if (load?.byLane) {
        load.byLane = !laneTaken && laneInputs[op]?.includes(i) === true;
        laneTaken ||= load.byLane;
      }
    }
    if (BRANCHES.has(op)) lastBranch = position;
    if (STORES.has(op)) lastStore = position;
    if (!result) continue;
    if (lastWritten[result.id] !== undefined) loads.delete(result.id);
    else if (op === 'load' || op === 'broadcast' || isConstant(inputs[0])) {
      const from = address ? [address.base.id, lastWritten[address.base.id], lastStore] : (inputs[0] as Constant).words;
      const source = `${op} ${lastBranch} ${from}`;
      loads.set(result.id, {
        instruction,
        position,
        source,
        last: last[result.id],
        byLane: op === 'broadcast',
        lanes: 1,
      });
    }
    lastWritten[result.id] = position;
  }
  return loads;
}

/** How many vector registers are in use at each instruction. */
class Pressure {
  private readonly counts: Int32Array;

  constructor(
    instructions: readonly NeonInstruction[],
    last: readonly number[],
    private readonly limit: number,
  ) {
    this.counts = new Int32Array(instructions.length);
    const seen: boolean[] = [];
    for (const [position, { result }] of instructions.entries()) {
      if (result?.kind !== 'vector' || seen[result.id]) continue;
      seen[result.id] = true;
      this.add(position, last[result.id], 1);
    }
  }

  private add(from: number, to: number, change: number): void {
    for (let position = from; position <= to; position++) this.counts[position] += change;
  }

  /** Lets the first load's register live on in place of the others', if there is room. */
  merge(loads: readonly Load[]): boolean {
    const [first] = loads;
    const last = Math.max(...loads.map((load) => load.last));
    const change = (sign: number): void => {
      for (const load of loads) this.add(load.position, load.last, -sign);
      this.add(first.position, last, sign);
    };
    change(1);
    const fits = this.counts.subarray(first.position, last + 1).every((count) => count <= this.limit);
    if (fits) first.last = last;
    else change(-1);
    return fits;
  }
}

const placeOf = ({ source, instruction }: Load, lane = 0): string =>
  `${source} ${(instruction.address?.offset ?? 0) + 4 * lane}`;

/** Four broadcasts of neighbouring words become one load, or else two do. No word is read that was not asked for. */
function joinNeighbours(broadcasts: readonly Load[], pressure: Pressure): void {
  const byPlace = new Map<string, Load[]>();
  for (const load of broadcasts) byPlace.set(placeOf(load), [...(byPlace.get(placeOf(load)) ?? []), load]);
  for (const load of broadcasts) {
    const isFree = (other: Load): boolean => other.position > load.position && !other.servedBy;
    for (const lanes of load.servedBy ? [] : [4, 2]) {
      const others = range(lanes - 1).flatMap((i) => byPlace.get(placeOf(load, i + 1))?.find(isFree) ?? []);
      if (others.length < lanes - 1 || !pressure.merge([load, ...others])) continue;
      load.lanes = lanes;
      for (const [i, other] of others.entries()) other.servedBy = { load, lane: i + 1 };
      break;
    }
  }
}

function dropRepeats(loads: readonly Load[], pressure: Pressure): void {
  const latest = new Map<string, Load>();
  for (const load of loads) {
    const place = placeOf(load);
    const earlier = latest.get(place);
    if (earlier && pressure.merge([earlier, load])) load.servedBy = { load: earlier, lane: 0 };
    else latest.set(place, load);
  }
}

export function shareLoads(
  instructions: readonly NeonInstruction[],
  registers: number,
  laneInputs: LaneInputs,
): NeonInstruction[] {
  const last = lastUses(instructions);
  const loads = findLoads(instructions, last, laneInputs);
  const pressure = new Pressure(instructions, last, registers);
  const those = (byLane: boolean): Load[] => [...loads.values()].filter((load) => load.byLane === byLane);
  joinNeighbours(those(true), pressure);
  dropRepeats(those(false), pressure);

  const loadOf = (operand?: Operand): Load | undefined => (isRegister(operand) ? loads.get(operand.id) : undefined);
  const served = (operand: Operand): Operand => loadOf(operand)?.servedBy?.load.instruction.result ?? operand;
  return instructions.flatMap((instruction): NeonInstruction | [] => {
    const { result, inputs, address } = instruction;
    const own = loadOf(result);
    if (own?.servedBy) return [];
    if (own?.byLane) return { op: 'load', result, inputs: [4 * own.lanes], address };
    const factor = inputs.find((input) => loadOf(input)?.byLane);
    if (!factor) return { ...instruction, inputs: inputs.map(served) };
    const ordered = [...inputs.filter((input) => input !== factor), factor];
    return { ...instruction, inputs: ordered.map(served), lane: loadOf(factor)?.servedBy?.lane ?? 0 };
  });
}
