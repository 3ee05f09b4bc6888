/** The gate alone, over plain arrays. */

import type { Gate } from '../math/gates.js';
import type { Engine } from './engine.js';
import { gateFunction, gateGradientFunction, gateParameters } from './gate-functions.js';
import { type Bound, Planner, rowsAt, taking } from './planner.js';
import { SYNC } from './pool/board.js';
import { type Program, within } from './pool/program.js';

/** Where kernels cannot reach the caller's arrays, values are staged in pieces that stay in cache. */
const STAGED_PIECE = 1 << 16;

export interface GateJob {
  readonly engine: Engine;
  readonly threads: number;
  readonly gate: Gate;
  /** g and u give the gate's value. With its gradient before them, they give their own gradients. */
  readonly operands: readonly Float32Array[];
  readonly results: readonly Float32Array[];
}

/** The operands are attached to it in order, and then the results. */
function writeProgram({ engine, threads, gate, operands }: GateJob, count: number): Program {
  const planner = new Planner(engine, threads);
  const array = (index: number): Bound => rowsAt(within(index), count);
  const sources = [...operands.map((_, i) => array(i)), ...gateParameters(planner, gate)];
  const [fn, sinks] =
    operands.length === 2
      ? [gateFunction(gate), [array(2)]]
      : [gateGradientFunction(gate), [taking(array(3), 1), taking(array(4), 2)]];
  planner.stage([planner.map({ tokens: 1, height: 1, tiles: 1 }, count, sources, fn, sinks)]);
  return planner.finish();
}

/** The last program of each kind, by its count of results. */
const recent: { key: readonly unknown[]; program: Program }[] = [];

function programFor(job: GateJob, count: number): Program {
  const { engine, threads, gate, results } = job;
  const key = [engine, threads, gate.variant, gate.beta, gate.limit, count];
  if (!recent[results.length]?.key.every((part, i) => Object.is(part, key[i])))
    recent[results.length] = { key, program: writeProgram(job, count) };
  return recent[results.length].program;
}

function runStaged(job: GateJob, first: number, count: number): void {
  const { engine, operands, results } = job;
  const lane = engine.pool.lanes[SYNC];
  const arrays = operands.length + results.length;
  const staged = lane.floats('input', arrays * count);
  for (let i = 0; i < arrays; i++) lane.attached[i] = lane.block('input', 0).address + 4 * i * count;
  for (const [i, operand] of operands.entries()) staged.set(part(operand, first, count), i * count);
  engine.pool.runSync(programFor(job, count));
  for (const [i, result] of results.entries()) result.set(part(staged, (operands.length + i) * count, count), first);
}

const part = (array: Float32Array, first: number, count: number): Float32Array => array.subarray(first, first + count);

/** The arrays have been checked to hold `length` values. */
export function applyGate(job: GateJob, length: number): void {
  const { machine, pool } = job.engine;
  if (!machine.addressOf) {
    for (let first = 0; first < length; first += STAGED_PIECE)
      runStaged(job, first, Math.min(STAGED_PIECE, length - first));
  } else if (length > 0) {
    const program = programFor(job, length);
    let index = 0;
    for (const array of [...job.operands, ...job.results])
      pool.lanes[SYNC].attached[index++] = machine.addressOf(array);
    pool.runSync(program);
  }
}
