// Limits this process's address space to `spareMiB` more than it has, as `ulimit -v` does, and then asks for too much.

import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { createFFN } from '../../../dist/index.js';
import { options, report } from './options.js';

const { spareMiB, threads } = options;
const x = new Float32Array(600 * 256).fill(1);
const expected = (await createFFN({ dModel: 256, threads: 1 })).forwardSync(x);
const long = await createFFN({ dModel: 1, dHidden: 1 << 16, threads: 1 });

const usedKiB = /^VmSize:\s+(\d+)/m.exec(readFileSync('/proc/self/status', 'utf8'))[1];
execFileSync('prlimit', [`--pid=${process.pid}`, `--as=${1024 * usedKiB + spareMiB * 2 ** 20}`]);

const refusalOf = (attempt) => attempt().then(() => 'granted', String);
const refusals = {
  layer: await refusalOf(() => createFFN({ dModel: 1 << 15, dHidden: 30_000 })),
  result: await refusalOf(() => long.hidden(new Float32Array(15_000))),
  wasm: await refusalOf(() => createFFN({ dModel: 8, backend: 'wasm' })),
};

const layer = await createFFN({ dModel: 256, threads });
const results = [await layer.forward(x), layer.forwardSync(x)];
report({ refusals, same: results.every((y) => y.every((value, i) => value === expected[i])), ...layer.info });
