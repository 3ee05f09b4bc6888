// Runs the cases, on a thread that run.js can stop.

import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { getHeapStatistics } from 'node:v8';
import { parentPort, workerData } from 'node:worker_threads';
import { CheckpointError } from '../../dist/index.js';
import { Dice } from './dice.js';
import { kinds } from './kinds.js';

/** Pages that are never touched do not count towards the size of the process, so arrays are measured too. */
const MOST_NEW_ARRAY_BYTES = 2 ** 26;
const LONGEST_MESSAGE = 3000;
/** The modules that take a file apart. A case that none of them refuses has got past its header. */
const PARSERS = /\/(containers\/\w+|sources\/\w+|diagnose|json|note|npy)\.js/;

const { first, count, save, current } = workerData;
const byHundredth = Object.entries(kinds).flatMap(([name, { share }]) => Array(share).fill(name));
const tallies = Object.fromEntries(Object.keys(kinds).map((name) => [name, { cases: 0, pastHeader: 0, results: 0 }]));

/** Says what was wrong, in words that a terminal shows as they are. */
function isClear(error) {
  // Damage may leave a sound file that does not fit the layer which was asked for or passed.
  if (error instanceof RangeError)
    return /^((there is no )?layer '|layers must be the|state\.layers)/.test(error.message);
  const { message } = error;
  return error instanceof CheckpointError && message.length <= LONGEST_MESSAGE && !/\p{C}/u.test(message);
}

Error.stackTraceLimit = 3;
// The tokenizers package warns of patterns that it does not know.
console.warn = () => {};
for (let number = first; number < first + count; number++) {
  Atomics.store(current, 0, number);
  const kind = byHundredth[number % byHundredth.length];
  const { files, run } = kinds[kind].make(new Dice(number));
  if (save) {
    mkdirSync(save, { recursive: true });
    for (const { name, bytes } of files) writeFileSync(join(save, name), bytes);
  }
  const tally = tallies[kind];
  const before = getHeapStatistics().external_memory;
  tally.cases++;
  try {
    await run();
    tally.results++;
    tally.pastHeader++;
  } catch (error) {
    if (!isClear(error)) parentPort.postMessage({ fault: `case ${number} (${kind}): ${error.stack.slice(0, 1000)}` });
    else if (!PARSERS.test(/\n +at .*/.exec(error.stack))) tally.pastHeader++;
  }
  const grown = getHeapStatistics().external_memory - before;
  if (grown > MOST_NEW_ARRAY_BYTES)
    parentPort.postMessage({ fault: `case ${number} (${kind}) made ${grown} bytes of arrays` });
  // Finalisers need a turn of the event loop.
  if (number % 100 === 0) await new Promise(setImmediate);
}
parentPort.postMessage({ tallies });
