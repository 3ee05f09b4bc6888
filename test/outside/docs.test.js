// Every example of the manual, against the package as it was last built.

import { cpSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { loadFFN } from '../../dist/index.js';
import { compileExamples, examplesOf, NOT_RUN, piecesOf, runExample, runPython, SHORTENED } from '../docs/examples.js';
import { pages } from '../docs/pages.js';
import { createProject } from '../docs/project.js';
import { expectAccurate } from '../support/compare.js';
import { describeWith } from '../support/outside.js';
import { fromRoot } from '../support/process.js';

// Several examples read the whole model, which the library would fetch anew each time.
const CACHE_MODEL = `
from huggingface_hub import snapshot_download
snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"])`;

const examples = pages.flatMap(examplesOf);

/** Without `prepare`, which would build it again. */
function copyPackage(folder) {
  for (const name of ['dist', 'examples']) cpSync(fromRoot(name), join(folder, name), { recursive: true });
  const manifest = JSON.parse(readFileSync(fromRoot('package.json'), 'utf8'));
  delete manifest.scripts.prepare;
  writeFileSync(join(folder, 'package.json'), JSON.stringify(manifest));
  return folder;
}

test('each exception still applies to an example', () => {
  const pieces = pages.flatMap(({ blocks }) => blocks.flatMap(piecesOf));
  const starts = Object.keys({ ...NOT_RUN, ...SHORTENED });
  expect(starts.filter((start) => !pieces.some((piece) => piece.startsWith(start)))).toEqual([]);
});

describeWith('SWIGLU_TEST_PYTHON', "the manual's examples", () => {
  let project;

  beforeAll(() => {
    project = mkdtempSync(join(tmpdir(), 'swiglu-docs-'));
    createProject(project, '--ignore-scripts', '--install-links', copyPackage(join(project, 'package')));
    symlinkSync(fromRoot('node_modules/webgpu'), join(project, 'node_modules/webgpu'));
    runPython(project, CACHE_MODEL);
    compileExamples(project, examples);
  }, 600_000);

  afterAll(() => rmSync(project, { recursive: true }));

  // In order, since a block may read a file that an earlier one wrote.
  test.each(examples)('$page, line $line', (block) => runExample(project, block));

  test("JAX's result for a saved layer is ours", async () => {
    const inJax = examples.findIndex(({ code }) => code.includes('import jax'));
    runExample(project, examples[inJax - 1]);
    const y = JSON.parse(runPython(project, `${examples[inJax].code}print(y.ravel().tolist())`));
    const layer = await loadFFN(join(project, 'layer.safetensors'));
    expectAccurate(await layer.forward(new Float32Array(4 * layer.dModel).fill(1)), Float64Array.from(y), layer.dModel);
  });
});
