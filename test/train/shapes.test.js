// Odd layers, in memory that starts as NaNs, so that a value that was never written shows.

import { expect, onTestFinished, vi } from 'vitest';
import { selectEngine } from '../../dist/cpu/select.js';
import { AdamW } from '../../dist/train/index.js';
import { expectCloseGradients } from '../support/gradients.js';
import { randomValues } from '../support/random.js';
import { referenceBackward } from '../support/reference-gradients.js';
import { randomStoredBlock } from '../support/stored.js';
import { onEveryIsa } from '../support/targets.js';

function spoilMemory(backend) {
  const { machine, pool } = selectEngine(backend).engine;
  const [{ allocate }, { allocUnsafeSlow }] = [machine, Buffer];
  vi.spyOn(Buffer, 'allocUnsafeSlow').mockImplementation((size) => allocUnsafeSlow(size).fill(0xff));
  vi.spyOn(machine, 'allocate').mockImplementation((size, cleared) => {
    const block = allocate(size, cleared);
    if (!cleared) block.bytes.fill(0xff);
    return block;
  });
  onTestFinished(() => vi.restoreAllMocks());
  for (const { bytes } of [pool.scratch, ...pool.lanes.map((lane) => lane.block('work', 0))]) bytes.fill(0xff);
}

/** With β₁ = 0, the mean after one step is the gradient that the optimiser was given. */
async function expectRightGradients(layer, tokens, tolerance) {
  const [x, dy] = [1, 2].map((seed) => randomValues(tokens * layer.dModel, seed));
  const { backward } = layer.vjpSync(x);
  const result = backward(dy);
  const expected = referenceBackward(await layer.weights(), x, dy);
  expectCloseGradients(result, result.grads ? expected : { dx: expected.dx }, tolerance);
  if (!result.grads) return;
  const optimizer = new AdamW([layer], { betas: [0, 0.9], clipNorm: 1e30 });
  backward(dy, { into: optimizer });
  optimizer.stepSync();
  expectCloseGradients({ grads: (await optimizer.state()).layers[0].mean }, { grads: result.grads }, 1e-6);
  expect(layer.forwardSync(x).every(Number.isFinite)).toBe(true);
}

onEveryIsa('widths of 1 and very uneven shapes', async (target) => {
  spoilMemory(target.backend);
  for (const [dModel, dHidden, tokens] of [
    [1, 1, 1],
    [1, 700, 3],
    [700, 1, 3],
    [2, 33, 283],
  ]) {
    await expectRightGradients(await target.createFFN({ dModel, dHidden, bias: true }), tokens, 1e-5);
  }
});

onEveryIsa('matrices of different types in one layer', async (target) => {
  spoilMemory(target.backend);
  for (const types of [
    ['bf16', 'f32', 'bf16'],
    ['f32', 'bf16', 'f16'],
    ['f16', 'q8_0', 'bf16'],
  ]) {
    const layer = await target.buildLayer(randomStoredBlock(types, 64, 96), { compute: 'bf16' });
    await expectRightGradients(layer, 29, layer.info.compute === 'bf16' ? 5e-3 : 1e-5);
  }
});
