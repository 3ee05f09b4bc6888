// Saves a layer of 12 MB, or its optimiser, and prints why that failed. With `killed`, it dies once the writing has begun.

import { readdirSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { createFFN, saveFFN } from '../../../dist/index.js';
import { AdamW, saveOptimizer } from '../../../dist/train/index.js';

const { path, kind, killed } = JSON.parse(process.argv[2]);
const layer = await createFFN({ dModel: 512, dHidden: 2048, threads: 1 });

function dieOnceBegun() {
  const partial = readdirSync(dirname(path)).find((name) => name.endsWith('.partial'));
  if (partial && statSync(join(dirname(path), partial)).size > 1e6) process.kill(process.pid, 'SIGKILL');
  setImmediate(dieOnceBegun).unref();
}

if (killed) dieOnceBegun();
const saving =
  kind === 'optimizer' ? saveOptimizer(new AdamW([layer]), path, { overwrite: true }) : saveFFN(layer, path);
await saving.catch(({ code }) => console.log(code));
