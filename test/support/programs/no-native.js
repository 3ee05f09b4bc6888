// Takes away one thing that native code needs, and runs a layer on whatever is left.

import { cpSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { options, report } from './options.js';
import { guardPages } from './page-calls.js';

const { lack, folder } = options;
let entry = new URL('../../../dist/bundle/index.js', import.meta.url);

if (lack === 'executable pages') guardPages(({ executable }) => !executable);
if (lack === 'a known system') Object.defineProperty(process, 'platform', { value: 'aix' });
if (lack === 'a known processor') Object.defineProperty(process, 'arch', { value: 'riscv64' });
if (lack === 'koffi' || lack === 'the worker') {
  for (const path of ['package.json', 'dist/bundle']) {
    cpSync(new URL(`../../../${path}`, import.meta.url), join(folder, path), { recursive: true });
  }
  if (lack === 'the worker') rmSync(join(folder, 'dist/bundle/swiglu-worker.js'));
  entry = pathToFileURL(join(folder, 'dist/bundle/index.js'));
}

const { createFFN } = await import(entry);
const layer = await createFFN({ dModel: 256, threads: 2 });
const y = await layer.forward(new Float32Array(600 * 256).fill(1));
const nativeError = await createFFN({ dModel: 8, backend: 'native' }).then(() => undefined, String);
report({ last: [...y.subarray(-256)], nativeError, ...layer.info });
