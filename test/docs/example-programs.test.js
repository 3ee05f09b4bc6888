// The programs in examples/.

import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createFFN, loadFFN, saveFFN } from '../../dist/index.js';
import { forwardCheck, relativeError } from '../support/compare.js';
import { safetensorsBytes, writeLlama } from '../support/files.js';
import { fromRoot, outputOf, spawn, temporaryFolder } from '../support/process.js';
import { randomMatrix, randomValues, randomWeights } from '../support/random.js';
import { project, referenceForward } from '../support/reference.js';

const runExample = (...args) => spawn(process.execPath, [fromRoot('examples/fit-narrower-block.js'), ...args]);

function lossesIn(output) {
  return output
    .match(/held-out loss (\S+) when pruned, (\S+) when trained/)
    .slice(1)
    .map(Number);
}

test('the example fits a narrower block on noise, saves it and plots the loss', async () => {
  const model = temporaryFolder();
  const [, weights] = writeLlama(model);
  const results = join(model, 'narrow');
  const [pruned, trained] = lossesIn(
    outputOf(runExample(model, results, '--layer', '1', '--steps', '200', '--lr', '0.01')),
  );
  // Random weights have little to spare.
  expect(trained).toBeLessThan(0.97 * pruned);

  const narrow = await loadFFN(results);
  expect(narrow.dHidden).toBe(32);
  const x = randomValues(2000 * 40, 1);
  expect(relativeError(narrow.forwardSync(x), referenceForward(weights, x)) ** 2).toBeCloseTo(trained, 1);
  const [, points] = readFileSync(join(results, 'loss.svg'), 'utf8').match(/<polyline points="([\d., ]+)"/);
  expect(points.split(' ')).toHaveLength(200);
  expect(runExample(model, results, '--layer', '1').stderr).toMatch(/Cannot make a new folder/);
});

test('inputs that lie in few directions are fitted closely', () => {
  const model = temporaryFolder();
  writeLlama(model);
  const inputs = join(model, 'inputs.f32');
  writeFileSync(inputs, Float32Array.from(project(randomValues(1000 * 3, 1), randomMatrix(40, 3, 2))));
  const options = ['--layer', '0', '--steps', '200', '--lr', '0.01', '--inputs', inputs];
  expect(lossesIn(outputOf(runExample(model, join(model, 'narrow'), ...options)))[1]).toBeLessThan(0.01);
});

test("the narrower block has the teacher's gate, residual and norm", async () => {
  const settings = { variant: 'swiglu-clamped', beta: 3, limit: 0.5, residual: true, normalize: true };
  const folder = temporaryFolder();
  const [teacher, results] = ['teacher.safetensors', 'narrow'].map((name) => join(folder, name));
  await saveFFN(await createFFN({ dModel: 32, bias: true, ...settings }), teacher);
  const [pruned] = lossesIn(outputOf(runExample(teacher, results, '--keep', '1', '--steps', '1')));
  expect(pruned).toBeLessThan(1e-10);
  expect(await loadFFN(results)).toMatchObject(settings);
});

test("the YOLOE example stores each class's refined embedding, from JSON with a byte order mark", () => {
  const folder = temporaryFolder();
  const weights = randomWeights(32, 64, { bias: true });
  const adapter = {
    'model.22.reprta.m.w12.weight': {
      data: Float32Array.of(...weights.gate.data, ...weights.up.data),
      dims: [128, 32],
    },
    'model.22.reprta.m.w12.bias': Float32Array.of(...weights.gateBias, ...weights.upBias),
    'model.22.reprta.m.w3.weight': weights.down,
    'model.22.reprta.m.w3.bias': weights.downBias,
  };
  const x = randomValues(64, 1);
  const paths = ['yoloe.safetensors', 'classes.json', 'refined.json'].map((name) => join(folder, name));
  writeFileSync(paths[0], safetensorsBytes(adapter));
  const classes = JSON.stringify({ person: [...x.subarray(0, 32)], café: [...x.subarray(32)] });
  writeFileSync(paths[1], `\uFEFF${classes}\r\n`);

  const output = outputOf(spawn(process.execPath, [fromRoot('examples/refine-class-embeddings.js'), ...paths]));
  expect(output).toContain('Stored 2 refined embeddings');
  const { person, café } = JSON.parse(readFileSync(paths[2], 'utf8'));
  forwardCheck(weights, x, { residual: true, normalize: true })(Float32Array.of(...person, ...café));
});
