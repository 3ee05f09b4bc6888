// Runs every kernel between guard pages: once with the guards after all arrays, and once before. New memory is filled
// differently each time, so results that agree took nothing from memory that was never written.
//
// A longer run: node --expose-gc test/support/programs/guarded.js '{"backend":"native","threads":3,"seed":2,"rounds":5}'

import { at } from '../../../dist/compiler/builder.js';
import { Guard, SIDES } from './guard.js';
import { casesFrom } from './guarded-cases.js';
import { options, report } from './options.js';

const { backend, threads, seed = 0, rounds = 1, overrun } = options;
const guard = new Guard(backend);

/** Shows that the guards are there: a kernel reads just outside a block. */
async function readOutside(side) {
  const engine = await guard.use(side, 1);
  const block = engine.machine.allocate(64);
  const build = (k, frame) =>
    k.store(at(frame.scratch()), k.load(at(frame.argument('block'), side === 'after' ? 64 : -4)));
  engine.runOnce({ key: 'overrun', names: ['block'], build }, { block }, 1);
}
if (overrun) await readOutside(overrun);

const bytesOf = ({ buffer, byteOffset, byteLength }) => Buffer.from(buffer, byteOffset, byteLength);
const faults = [];
let engine;
for (let round = seed; round < seed + rounds; round++) {
  for (const [name, run] of casesFrom(round)) {
    // For a crash, which says nothing itself.
    console.error(`seed ${round}, ${name}`);
    const results = [];
    for (const side of SIDES) {
      engine = await guard.use(side, threads);
      const arrays = await run(guard, { backend, threads });
      if (!arrays.every((array) => array.every(Number.isFinite))) faults.push(`seed ${round}, ${name}: not finite`);
      results.push(Buffer.concat(arrays.map(bytesOf)));
    }
    if (!results[0].equals(results[1])) faults.push(`seed ${round}, ${name}: the two runs differ`);
  }
  globalThis.gc();
}
guard.checkAll();
report({ faults, isa: engine.target.name, kernels: [...engine.addresses.keys()] });
