// The package as a user gets it, in a project outside the checkout. What is installed is the last commit.

import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, test } from 'vitest';
import { compileExamples, examplesOf, runExample } from '../docs/examples.js';
import { readPage } from '../docs/pages.js';
import { createProject, runIn } from '../docs/project.js';
import { fromRoot, temporaryFolder } from '../support/process.js';

const MAIN_JOB = `
  import { CheckpointError, createFFN } from 'swiglu';
  import { loadModel } from 'swiglu/model';
  import { AdamW } from 'swiglu/train';
  const ffn = await createFFN({ dModel: 512, threads: 2 });
  // Both fail unless the entries share their classes.
  new AdamW([ffn]);
  await loadModel('absent').catch((error) => { if (!(error instanceof CheckpointError)) throw error; });
  const y = await ffn.forward(new Float32Array(256 * 512).fill(1));
  console.log(JSON.stringify({ ...ffn.info, sum: y.reduce((a, b) => a + b) }));`;

const TYPED_USE = `
  import { createFFN, type Tensor } from 'swiglu';
  export * as model from 'swiglu/model';
  export * as train from 'swiglu/train';
  const x: Tensor = { data: new Float32Array(8), dims: [1, 8] };
  export const y: Tensor = await (await createFFN({ dModel: 8 })).forward(x);`;

const NODE_TYPES = `--typeRoots ${fromRoot('node_modules/@types')} --types node`;
const TYPESCRIPT_SETTINGS = [
  `--module nodenext --lib es2022 ${NODE_TYPES}`,
  '--module esnext --moduleResolution bundler --lib es2022,dom',
];

const SHIPPED =
  /^(LICENSE|README\.md|package\.json|docs\/[\w-]+\.(md|svg)|(examples|dist\/(bundle|browser))\/[\w.-]+\.js|dist\/.+\.d\.ts)$/;

const runMain = (project, path) => JSON.parse(runIn(project, process.execPath, path));

function install(...installArguments) {
  const project = temporaryFolder();
  createProject(project, ...installArguments);

  const installed = join(project, 'node_modules/swiglu');
  runIn(project, 'publint', '--strict', '--pack', 'false', installed);
  const files = readdirSync(installed, { recursive: true }).filter((path) => /\.\w+$/.test(path));
  expect(files.filter((path) => !SHIPPED.test(path))).toEqual([]);

  writeFileSync(join(project, 'main.js'), MAIN_JOB);
  expect(runMain(project, 'main.js')).toMatchObject({ backend: 'native', threads: 2, sum: expect.any(Number) });

  const examples = examplesOf(readPage('README.md'));
  compileExamples(project, examples);
  for (const block of examples) runExample(project, block);
  return project;
}

function expectTypesCompile(project) {
  writeFileSync(join(project, 'typed.ts'), TYPED_USE);
  for (const settings of TYPESCRIPT_SETTINGS) runIn(project, 'sh', '-c', `tsc --noEmit --strict ${settings} typed.ts`);
}

function expectBundlesWork(project) {
  const bundle = (folder, ...flags) => {
    runIn(project, 'rolldown', 'main.js', '--platform', 'node', '--dir', folder, ...flags);
    return runMain(project, `${folder}/main.js`);
  };
  const unbundled = runMain(project, 'main.js');
  expect(bundle('outside', '--external', 'swiglu,swiglu/model,swiglu/train')).toEqual(unbundled);
  expect(bundle('inside')).toEqual({ ...unbundled, threads: 1, fallbackReason: expect.stringMatching(/worker/) });
}

test('from `npm pack`, with no install scripts', () => {
  // Packing rebuilds dist/, which other tests are reading, so it is done in a clone.
  const clone = temporaryFolder();
  runIn(clone, 'git', 'clone', '--quiet', fromRoot(''), '.');
  runIn(clone, 'npm', 'ci', '--no-audit', '--prefer-offline', '--ignore-scripts');
  const tarball = runIn(clone, 'npm', 'pack').trim().split('\n').at(-1);
  const project = install('--ignore-scripts', join(clone, tarball));
  expectTypesCompile(project);
  expectBundlesWork(project);
});

test('from a git URL', () => {
  install(`git+${pathToFileURL(fromRoot(''))}`);
});
