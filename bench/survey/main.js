/** Times every case, and ranks them by their share of the machine's limit. */

import { parseArgs } from 'node:util';
import { measureBandwidth, measurePeak } from '../../dist/cpu/ceilings.js';
import { cases } from './cases.js';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { backend: { type: 'string', default: 'native' } },
});
const { backend } = values;
const wanted = new RegExp(positionals[0] ?? '');

const WARM_UP_MS = 150;
const SAMPLE_MS = 5;
const SAMPLES = 9;

/** The mean milliseconds of as many calls as fill this time. */
async function mean(call, milliseconds) {
  const start = performance.now();
  let calls = 0;
  // Reading the clock costs as much as a tenth of the shortest call.
  for (let batch = 1; calls === 0 || performance.now() < start + milliseconds; batch = Math.ceil(calls / 4)) {
    for (let i = 0; i < batch; i++, calls++) {
      const result = call();
      if (result instanceof Promise) await result;
    }
  }
  return (performance.now() - start) / calls;
}

const ceilings = new Map();

/** The best of a few readings, since a shared machine only ever reads low. */
async function ceiling(key, measure) {
  if (!ceilings.has(key)) ceilings.set(key, Math.max(await measure(), await measure(), await measure()));
  return ceilings.get(key);
}

async function limitOf({ operations = 0, compute = 'f32', bytes }) {
  const size = Math.min(2 ** 28, Math.max(2 ** 20, Math.round(2 ** (Math.round(2 * Math.log2(bytes)) / 2))));
  const peak = await ceiling(compute, () => measurePeak({ backend, compute }));
  const bandwidth = await ceiling(size, () => measureBandwidth({ backend, bytes: size }));
  return 1000 * Math.max(operations / peak, bytes / bandwidth);
}

const rows = [];
for (const { name, open } of cases.filter(({ name }) => wanted.test(name))) {
  const opened = await open(backend);
  const limit = await limitOf(opened);
  await opened.call();
  await mean(opened.call, WARM_UP_MS);
  const times = [];
  while (times.length < SAMPLES) times.push(await mean(opened.call, SAMPLE_MS));
  rows.push({ name, limit, time: times.sort((a, b) => a - b)[SAMPLES >> 1] });
  for (const layer of opened.layers ?? []) layer.dispose();
}

const microseconds = (ms) => (1000 * ms).toFixed(ms < 0.1 ? 2 : 0).padStart(10);
console.log('share   time, µs  limit, µs');
for (const { name, time, limit } of rows.sort((a, b) => a.limit / a.time - b.limit / b.time)) {
  console.log(
    `${((100 * limit) / time).toFixed(0).padStart(4)}% ${microseconds(time)} ${microseconds(limit)}  ${name}`,
  );
}
