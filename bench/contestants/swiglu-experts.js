/** A mixture's experts as dense layers, each run alone on its own tokens. Routing, gathering and summing are not timed. */

import { loadFFN } from '../../dist/index.js';
import { layOutGguf } from '../weights/gguf.js';
import { PROJECTIONS } from '../weights/layer-file.js';
import { readTensor } from '../weights/read.js';
import { referenceOf } from '../weights/reference.js';

export { version } from './swiglu.js';

function expertAsGguf(file, expert) {
  const matrices = PROJECTIONS.map((role) => [role, { ...file.tensors[role], experts: undefined }]);
  const { header, tensors, fileBytes } = layOutGguf({}, Object.fromEntries(matrices));
  const bytes = new Uint8Array(fileBytes);
  bytes.set(header);
  for (const role of PROJECTIONS) bytes.set(readTensor(file, role, expert), tensors[role].offset);
  return bytes;
}

function prepare(layers, routes, input, dModel) {
  const row = (values, index) => values.subarray(index * dModel, (index + 1) * dModel);
  const choices = routes.flatMap((route, token) => route.map((choice) => ({ ...choice, token })));
  const jobs = layers.flatMap((layer, expert) => {
    const own = choices.filter((choice) => choice.expert === expert);
    const x = new Float32Array(own.length * dModel);
    for (const [index, { token }] of own.entries()) row(x, index).set(row(input, token));
    return own.length ? [{ layer, own, x, out: new Float32Array(x.length) }] : [];
  });
  return {
    call() {
      for (const { layer, x, out } of jobs) layer.forwardSync(x, { out });
    },
    result() {
      const y = new Float32Array(input.length);
      for (const { own, out } of jobs) {
        for (const [index, { token, weight }] of own.entries()) {
          for (let i = 0; i < dModel; i++) y[token * dModel + i] += weight * out[index * dModel + i];
        }
      }
      return y;
    },
  };
}

export async function open(file, { threads, compute }) {
  const { routes } = referenceOf(file);
  const layers = [];
  for (let expert = 0; expert < file.experts; expert++) {
    layers.push(await loadFFN(expertAsGguf(file, expert), { threads, compute }));
  }
  return {
    prepare: (x, tokens) => prepare(layers, routes.slice(0, tokens), x, file.dModel),
    close() {
      for (const layer of layers) layer.dispose();
    },
  };
}
