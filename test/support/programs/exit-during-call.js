import { createFFN } from '../../../dist/index.js';
import { becomesIdle, options, report } from './options.js';

const layer = await createFFN({ dModel: 512, ...options });
const x = new Float32Array(4000 * 512).fill(1);
layer.forwardSync(x.subarray(0, 64 * 512));
await becomesIdle();
layer.forward(x);
setImmediate(() => {
  report({ exiting: true });
  process.exit(0);
});
