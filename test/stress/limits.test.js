// Sizes at each limit work, and those past it are refused before any work is done.

import fc from 'fast-check';
import { expect, test } from 'vitest';
import { unwrittenFloats } from '../../dist/cpu/arrays.js';
import { Heap } from '../../dist/cpu/machines/heap.js';
import { selectEngine } from '../../dist/cpu/select.js';
import { MAX_EXPERTS, MAX_WIDTH } from '../../dist/formats/limits.js';
import { buildLayer } from '../../dist/layers/build.js';
import { expectAccurate, forwardCheck } from '../support/compare.js';
import { randomMatrix, randomValues, randomWeights } from '../support/random.js';
import { referenceForward } from '../support/reference.js';
import { storedBlock } from '../support/stored.js';
import { onEachBackend } from '../support/targets.js';

onEachBackend(
  'the widest layer is accurate',
  async (target) => {
    const [weights, x] = [randomWeights(MAX_WIDTH, 1, { gated: false }), randomValues(MAX_WIDTH, 1)];
    const layer = await target.createFFN({ weights, variant: 'gelu' });
    forwardCheck(weights, x, { variant: 'gelu' })(await layer.forward(x));
  },
  [2],
);

onEachBackend(
  'a token can go to all of the most experts',
  async (target) => {
    const [weights, x] = [randomWeights(32, 32), randomValues(5 * 32, 1)];
    const [experts, router] = [Array(MAX_EXPERTS).fill(weights), randomMatrix(MAX_EXPERTS, 32, 1)];
    const layer = await target.createMoE({ experts, router, topK: MAX_EXPERTS });
    // The experts are alike, and their shares add up to one.
    expectAccurate(layer.forwardSync(x), referenceForward(weights, x), 32);
  },
  [2],
);

function unread(rows, columns, type = 'f32') {
  const read = () => expect.unreachable('weights were read');
  return { type, rows, columns, read };
}

test.each([
  [
    'native',
    [unread(1024, MAX_WIDTH, 'f16'), unread(MAX_WIDTH, 1024)],
    /a matrix must be under 4 GiB, got 1048576 × 1024/,
  ],
  [
    'wasm',
    [unread(32768, 16384), unread(16384, 32768)],
    /WebAssembly holds 4 GiB, and these weights alone need 4294967296/,
  ],
])('weights that %s cannot hold are refused before any is read', async (backend, [up, down], message) => {
  const options = backend === 'wasm' ? { backend } : {};
  await expect(buildLayer(storedBlock(undefined, up, down), options)).rejects.toThrow(message);
});

test('a result may take over 4 GiB', () => {
  expect(unwrittenFloats(selectEngine().engine.machine, 2 ** 30 + 1).length).toBe(2 ** 30 + 1);
});

test("WebAssembly's heap gives out no byte twice, and is whole again once all is given back", () => {
  const moves = fc.array(
    fc.record({ size: fc.integer({ min: 1, max: 50 }), giveBack: fc.option(fc.nat(), { freq: 2 }) }),
    {
      maxLength: 80,
      size: 'max',
    },
  );
  const property = (steps) => {
    let limit = 0;
    const heap = new Heap(0, (end) => {
      limit = end + 7;
      return limit;
    });
    const held = [];
    for (const { size, giveBack } of steps) {
      if (giveBack !== null && held.length > 0) heap.give(...held.splice(giveBack % held.length, 1)[0]);
      const start = heap.take(size);
      expect(held.filter(([other, length]) => other < start + size && start < other + length)).toEqual([]);
      expect(heap.untouched).toBeGreaterThanOrEqual(start + size);
      held.push([start, size]);
    }
    for (const range of held) heap.give(...range);
    expect(heap.take(Math.max(1, limit))).toBe(0);
  };
  fc.assert(fc.property(moves, property), { seed: 1, numRuns: 100 });
});
