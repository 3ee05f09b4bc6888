// Measures resident memory while layers are held, dropped and run.

import { createFFN } from '../../../dist/index.js';
import { becomesIdle, options, report, settledMemory } from './options.js';

const { scenario, ...runOptions } = options;

const matrix = (rows, columns) => ({ data: new Float32Array(rows * columns).fill(0.01), dims: [rows, columns] });
const weightsOf = (dModel, dHidden) => {
  const up = matrix(dHidden, dModel);
  return { gate: up, up, down: { data: up.data, dims: [dModel, dHidden] } };
};

async function used(weights) {
  const layer = await createFFN({ weights, ...runOptions });
  layer.forwardSync(new Float32Array(layer.dModel));
  return layer;
}

/** The most that memory grew while layers were made and let go. Collection is not forced meanwhile. */
async function turnover(release) {
  const weights = weightsOf(1024, 2048);
  const { bytes } = (await used(weights)).info;
  const before = await settledMemory();
  const count = 40;
  let growth = 0;
  for (let i = 0; i < count; i++) {
    release(await used(weights));
    await new Promise(setImmediate);
    growth = Math.max(growth, process.memoryUsage.rss() - before);
  }
  return { growth, made: count * bytes };
}

const disposedLayers = [];

const scenarios = {
  async held() {
    const weights = weightsOf(2048, 4096);
    const first = await used(weights);
    const before = await settledMemory();
    const second = await used(weights);
    return {
      growth: (await settledMemory()) - before,
      bytes: [first.info.bytes, second.info.bytes],
      count: weights.up.data.length,
    };
  },
  dropped: () => turnover(() => {}),
  disposed: () =>
    turnover((layer) => {
      layer.dispose();
      disposedLayers.push(layer);
    }),
  async manyTokens() {
    const layer = await used(weightsOf(16, 512));
    const x = new Float32Array(100_000 * 16).fill(1);
    const out = x.slice();
    layer.forwardSync(x.subarray(0, 512 * 16));
    await becomesIdle();
    const before = await settledMemory();
    layer.forwardSync(x, { out });
    const afterSync = process.memoryUsage.rss();
    await layer.forward(x, { out });
    return { growth: Math.max(afterSync, process.memoryUsage.rss()) - before };
  },
};

report(await scenarios[scenario]());
