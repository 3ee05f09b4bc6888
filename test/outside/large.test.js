// Offsets past 2 GiB, where a signed 32-bit number wraps. Each case needs about 2.5 GB of memory.

import { expect } from 'vitest';
import { expectSameBits, expectSameValues } from '../support/compare.js';
import { randomValues } from '../support/random.js';
import { storedBlock } from '../support/stored.js';
import { onEachBackend } from '../support/targets.js';

onEachBackend(
  'the last tokens of an input of more than 2 GiB',
  async (target) => {
    const layer = await target.createFFN({ dModel: 1024, dHidden: 4 });
    const last = randomValues(20 * 1024, 1);
    const x = new Float32Array(2 ** 29 + last.length);
    for (const method of ['forwardSync', 'forward']) {
      x.set(last, 2 ** 29);
      await layer[method](x, { out: x });
      expectSameBits(x.subarray(2 ** 29), layer.forwardSync(last), method);
    }
  },
  [2],
);

/** Row r is zero but for a 1 in column `pick(r)`. */
function selection(rows, columns, pick) {
  function read(first, count, into) {
    const values = new Float32Array(into.buffer, into.byteOffset, count * columns).fill(0);
    for (let row = 0; row < count; row++) values[row * columns + pick(first + row)] = 1;
  }
  return { type: 'f32', rows, columns, read };
}

onEachBackend(
  'the last rows of a layer of more than 2 GiB',
  async (target) => {
    const [dModel, dHidden] = [8191, 4 * 8191 + 2000];
    const up = selection(dHidden, dModel, (row) => (dHidden - 1 - row) % dModel);
    const down = selection(dModel, dHidden, (row) => dHidden - 1 - row);
    const layer = await target.buildLayer(storedBlock(undefined, up, down));
    expect(layer.info.bytes).toBeGreaterThan(2 ** 31);
    const x = randomValues(2 * dModel, 1);
    expectSameValues(
      layer.forwardSync(x),
      x.map((value) => Math.max(0, value)),
    );
  },
  [2],
);
