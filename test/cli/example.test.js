import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { forwardCheck } from '../support/compare.js';
import { safetensorsBytes } from '../support/files.js';
import { fromRoot, outputOf, spawn, temporaryFolder } from '../support/process.js';
import { randomValues, randomWeights } from '../support/random.js';

test("the YOLOE example stores each class's refined embedding", () => {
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
  writeFileSync(paths[1], JSON.stringify({ person: [...x.subarray(0, 32)], bus: [...x.subarray(32)] }));

  const output = outputOf(spawn(process.execPath, [fromRoot('examples/refine-class-embeddings.js'), ...paths]));
  expect(output).toContain('Stored 2 refined embeddings');
  const { person, bus } = JSON.parse(readFileSync(paths[2], 'utf8'));
  forwardCheck(weights, x, { residual: true, normalize: true })(Float32Array.of(...person, ...bus));
});
