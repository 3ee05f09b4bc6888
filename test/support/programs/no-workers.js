// Replaces Worker with one that cannot start, and counts the attempts.

import { syncBuiltinESMExports } from 'node:module';
import threads from 'node:worker_threads';
import { becomesIdle, options, report } from './options.js';

const { failure, ...runOptions } = options;
let attempts = 0;

threads.Worker = class extends threads.Worker {
  constructor() {
    attempts++;
    if (failure === 'refused') throw new Error('no threads here');
    super("throw new Error('no threads here')", { eval: true });
  }
};
syncBuiltinESMExports();

const { createFFN } = await import('../../../dist/index.js');
const x = new Float32Array(600 * 256).fill(1);
const expected = (await createFFN({ dModel: 256, ...runOptions, threads: 1 })).forwardSync(x);
const attemptsWithOneThread = attempts;

const layer = await createFFN({ dModel: 256, ...runOptions });
const results = [await layer.forward(x), layer.forwardSync(x)];
await becomesIdle();
results.push(await layer.forward(x));
const same = results.every((y) => y.every((value, i) => value === expected[i]));
report({ same, attemptsWithOneThread, ...layer.info });
