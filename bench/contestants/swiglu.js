/** This package, through its public API. Methods: 'forwardSync' (the default) and 'forward'; for gradients, 'grads'. */

import { readFileSync } from 'node:fs';
import { measureBandwidth, measurePeak } from '../../dist/cpu/ceilings.js';
import { loadFFN } from '../../dist/index.js';
import { benchPath } from '../paths.js';
import { prepareForward } from './portable/swiglu.js';
import { prepareTraining } from './swiglu-training.js';

export const version = () => JSON.parse(readFileSync(benchPath('../package.json'), 'utf8')).version;

export async function open(file, { method, backend, threads, compute, training }) {
  const load = () => loadFFN(file.path, { backend, threads, compute });
  const layer = await load();
  return {
    info: layer.info,
    prepare(x) {
      if (training) return prepareTraining(layer, load, x, { ...training, reusesGrads: method === 'grads' });
      return prepareForward(layer, x, method);
    },
    measurePeak: () => measurePeak({ backend, threads, compute: layer.info.compute }),
    measureBandwidth: (bytes) => measureBandwidth({ backend, threads, bytes }),
    close: () => layer.dispose(),
  };
}
