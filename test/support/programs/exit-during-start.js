// Exits while workers are still starting.

import { createFFN } from '../../../dist/index.js';
import { options, report } from './options.js';

const { afterMs, ...runOptions } = options;
const layer = await createFFN({ dModel: 512, ...runOptions });
layer.forwardSync(new Float32Array(128 * 512));
report({ exiting: true });
setTimeout(() => process.exit(0), afterMs);
