// Runs a layer on what seems a machine of 64 cores, with its control groups in `root`.

import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import os from 'node:os';
import { join } from 'node:path';
import { options, report } from './options.js';

const { readFileSync } = fs;
fs.readFileSync = (path, ...rest) =>
  readFileSync(/^\/.*\/cgroup/.test(path) ? join(options.root, path) : path, ...rest);
os.availableParallelism = () => 64;
syncBuiltinESMExports();

const { createFFN } = await import('../../../dist/index.js');
report((await createFFN({ dModel: 8 })).info);
