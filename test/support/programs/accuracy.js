// Runs a layer of each arithmetic on whatever target is chosen by default.

import { createFFN } from '../../../dist/index.js';
import { layers, x } from '../emulated-layers.js';
import { options, report } from './options.js';

const results = [];
for (const layerOptions of layers) {
  const layer = await createFFN({ ...layerOptions, ...options });
  results.push({ y: [...(await layer.forward(x))], ...layer.info });
}
const nativeError = await createFFN({ dModel: 8, backend: 'native' }).then(() => undefined, String);
report({ results, nativeError });
