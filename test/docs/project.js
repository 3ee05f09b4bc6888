// A user's project outside the checkout, with the package and the files that the manual's examples name.

import { writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { gguf } from '../checkpoint/files.js';
import { npyBytes, safetensorsBytes } from '../support/files.js';
import { fromRoot, outputOf, spawn } from '../support/process.js';
import { randomMatrix, randomValues, randomWeights } from '../support/random.js';
import { DAWN_ENVIRONMENT } from '../webgpu/adapters.js';

const D_MODEL = 64;

/** The standard output of a program that must succeed. The project's commands come first, then our tools. */
export function runIn(cwd, program, ...args) {
  const PATH = [join(cwd, 'node_modules/.bin'), fromRoot('node_modules/.bin'), process.env.PATH].join(delimiter);
  return outputOf(spawn(program, args, { cwd, env: { ...process.env, ...DAWN_ENVIRONMENT, PATH } }));
}

/** A stand-in with 13 small layers in float32. */
function modelFile() {
  const tensors = Array.from({ length: 13 }, (_, seed) =>
    Object.entries(randomWeights(D_MODEL, 96, { seed })).map(([part, { data, dims }]) => [
      `blk.${seed}.ffn_${part}.weight`,
      { shape: dims, bytes: Buffer.from(data.buffer) },
    ]),
  );
  return gguf({ 'general.architecture': 'llama' }, Object.fromEntries(tensors.flat()));
}

export function createProject(folder, ...installArguments) {
  const text = 'The cat sat on the mat, and the dog sat by the door.\n'.repeat(50);
  const files = {
    'package.json': '{ "private": true, "type": "module" }',
    'model.Q4_K_M.gguf': modelFile(),
    'unet.safetensors': safetensorsBytes({
      'ff.net.0.proj.weight': randomMatrix(2 * 96, D_MODEL, 1),
      'ff.net.2.weight': randomMatrix(D_MODEL, 96, 2),
    }),
    'x.npy': npyBytes(randomValues(4 * D_MODEL, 3), [4, D_MODEL]),
    'book.txt': text,
    'wikitext2.txt': text,
    'wiki.test.txt': text,
  };
  for (const [name, content] of Object.entries(files)) writeFileSync(join(folder, name), content);
  runIn(folder, 'npm', 'install', '--no-audit', '--prefer-offline', ...installArguments);
}
