// Damages the fixtures and reads them. Each case must end in a result or a clear error, within the caps below.
//
//   node test/fuzz/run.js [--count 1000000] [--first 0]
//   node test/fuzz/run.js --first 1234 --count 1 --save folder     one case again, with its files

import { parseArgs } from 'node:util';
import { Worker } from 'node:worker_threads';

/** In CPU time, which a busy machine does not stretch. */
const MOST_SECONDS_FOR_A_CASE = 2;
const MOST_HEAP_MB = 256;
const MOST_PROCESS_MB = 1024;
const STARTING = -1;

const { values } = parseArgs({
  options: {
    first: { type: 'string', default: '0' },
    count: { type: 'string', default: '1000000' },
    save: { type: 'string' },
  },
});
const current = new Int32Array(new SharedArrayBuffer(4)).fill(STARTING);
const worker = new Worker(new URL('worker.js', import.meta.url), {
  workerData: { first: Number(values.first), count: Number(values.count), save: values.save, current },
  resourceLimits: { maxOldGenerationSizeMb: MOST_HEAP_MB, maxYoungGenerationSizeMb: 96 },
});

const cpuSeconds = () => (process.cpuUsage().user + process.cpuUsage().system) / 1e6;
const peakMegabytes = () => Math.round(process.resourceUsage().maxRSS / 1024);

let faults = 0;
function report(fault) {
  faults++;
  console.error(fault);
}

function stop(reason) {
  report(`case ${current[0]} ${reason}`);
  process.exit(1);
}

let watched = { number: STARTING, since: 0 };
setInterval(() => {
  const number = Atomics.load(current, 0);
  if (number !== watched.number || number === STARTING) watched = { number, since: cpuSeconds() };
  if (cpuSeconds() - watched.since > MOST_SECONDS_FOR_A_CASE) stop(`took over ${MOST_SECONDS_FOR_A_CASE} s`);
  if (peakMegabytes() > MOST_PROCESS_MB) stop(`took the process over ${MOST_PROCESS_MB} MB`);
}, 100);

worker.on('error', (error) => stop(`ended its thread: ${error.stack}`));
worker.on('exit', () => stop('never settled'));
worker.on('message', ({ fault, tallies }) => {
  if (fault) return report(fault);
  console.table(tallies);
  console.log(
    `${values.count} cases, ${faults} faults, ${cpuSeconds().toFixed(0)} s of CPU, at most ${peakMegabytes()} MB`,
  );
  process.exit(faults > 0 ? 1 : 0);
});
