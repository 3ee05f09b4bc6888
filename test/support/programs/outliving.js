// While a call is with the workers, something else waits for them to be ready, as loading a model does.

import { selectEngine } from '../../../dist/cpu/select.js';
import { createFFN } from '../../../dist/index.js';
import { options, report } from './options.js';

const { pool } = selectEngine().engine;
const layer = await createFFN({ dModel: 1024, ...options });
await pool.ready(1);
const { runAsync } = pool;
pool.runAsync = (...args) => {
  const running = runAsync.apply(pool, args);
  pool.ready(1);
  return running;
};
await layer.forward(new Float32Array(500 * 1024));
report({ ended: true });
