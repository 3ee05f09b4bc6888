// Leaves a layer undisposed and a call unawaited. The process must finish the call, and then exit.

import { createFFN } from '../../../dist/index.js';
import { becomesIdle, options, report } from './options.js';

const layer = await createFFN({ dModel: 256, ...options });
const x = new Float32Array(600 * 256).fill(1);
const expected = layer.forwardSync(x);
const idle = await becomesIdle();
layer.forward(x).then((y) => report({ idle, same: y.every((value, i) => value === expected[i]), ...layer.info }));
