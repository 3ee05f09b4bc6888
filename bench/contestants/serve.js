/**
 * A JavaScript contestant's process: a JSON request per line on stdin, a reply per line on descriptor 3.
 *
 * The module named by the argument exports `version()` and `open(file, options)`, which gives
 * `{ prepare(x, tokens), close() }`, or nothing if the method does not apply to the file.
 * `prepare` gives `{ call(), result(), release?() }`, and only `call` is timed. python/serve.py is the twin of this file.
 */

import { writeFileSync, writeSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { mean, median } from '../statistics.js';
import { readFloats } from '../weights/read.js';

const contestant = await import(process.argv[2]);
let layer;
let batch;

async function timeCalls(duration) {
  const times = [];
  for (let now = performance.now(), end = now + duration; now < end; ) {
    const start = now;
    const pending = batch.call();
    if (pending instanceof Promise) await pending;
    now = performance.now();
    times.push(now - start);
  }
  return times;
}

function releaseBatch() {
  batch?.release?.();
  batch = undefined;
}

const handlers = {
  async open({ file, options }) {
    layer = await contestant.open(file, options);
    return { applies: layer !== undefined, version: contestant.version(), info: layer?.info };
  },
  async prepare({ input, output, tokens, dModel }) {
    releaseBatch();
    batch = await layer.prepare(readFloats(input, tokens * dModel), tokens);
    await batch.call();
    writeFileSync(output, await batch.result());
  },
  async turn({ warmUp, duration, longCall }) {
    const first = await timeCalls(warmUp);
    const times = first[0] > longCall ? first : await timeCalls(duration);
    return { median: median(times), mean: mean(times), calls: times.length };
  },
  peak: () => layer.measurePeak(),
  bandwidth: ({ bytes }) => layer.measureBandwidth(bytes),
  async close() {
    releaseBatch();
    await layer.close();
    layer = undefined;
    // Now, so that no collection of old weights falls into a later turn.
    globalThis.gc();
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { command, ...request } = JSON.parse(line);
  const reply = await (async () => ({ value: await handlers[command](request) }))().catch((error) => ({
    error: String(error?.message ?? error),
  }));
  writeSync(3, `${JSON.stringify(reply)}\n`);
}
process.exit();
