/** The gate alone, over plain arrays. */

import type { Gate } from '../math/gates.js';
import { gateFunction, gateParameters } from './block.js';
import type { Engine } from './engine.js';
import { type Bound, Planner, rowsAt } from './planner.js';
import { SYNC } from './pool/board.js';
import { type Program, within } from './pool/program.js';

/** Values are staged in pieces that stay in the second cache. */
const PIECE = 1 << 14;

let last: { engine: Engine; key: string; program: Program } | undefined;

function programFor(engine: Engine, gate: Gate, operands: number, count: number): Program {
  const key = `${gate.variant} ${gate.beta} ${gate.limit} ${count}`;
  if (last?.engine !== engine || last.key !== key) {
    const planner = new Planner(engine, 1);
    const sources = Array.from({ length: operands }, (_, i): Bound => rowsAt(within('input'), count, i));
    const batch = { tokens: 1, height: 1, tiles: 1 };
    const sinks = [rowsAt(within('output'), count)];
    planner.stage([
      planner.map(batch, count, [...sources, ...gateParameters(planner, gate)], gateFunction(gate), sinks),
    ]);
    last = { engine, key, program: planner.finish() };
  }
  return last.program;
}

export function applyGate(engine: Engine, gate: Gate, operands: readonly Float32Array[], out: Float32Array): void {
  const lane = engine.pool.lanes[SYNC];
  for (let first = 0; first < out.length; first += PIECE) {
    const count = Math.min(PIECE, out.length - first);
    const [inputs, results] = [lane.floats('input', operands.length * count), lane.floats('output', count)];
    for (const [i, operand] of operands.entries()) inputs.set(operand.subarray(first, first + count), i * count);
    const program = programFor(engine, gate, operands.length, count);
    engine.pool.runSync(program, lane.block('input', 0).address, lane.block('output', 0).address);
    out.set(results, first);
  }
}
