/** jax-js on its Wasm back end, compiled with `jit`. The method is the weights' layout: 'out-in' or 'in-out'. */

import { readFileSync } from 'node:fs';
import { benchPath } from '../paths.js';
import { decode, transpose } from '../weights/codec.js';
import { PROJECTIONS } from '../weights/layer-file.js';
import { readTensor } from '../weights/read.js';
import { provideWebWorkers } from './web-worker.js';

export const version = () =>
  JSON.parse(readFileSync(benchPath('node_modules/@jax-js/jax/package.json'), 'utf8')).version;

export async function open(file, { method, threads }) {
  // jax-js looks for workers when its back end starts.
  if (threads > 1) provideWebWorkers(threads);
  const { defaultDevice, init, jit, nn, numpy: np } = await import('@jax-js/jax');
  await init('wasm');
  defaultDevice('wasm');
  const inOut = method === 'in-out';
  const weights = PROJECTIONS.map((role) => {
    const { rows, columns } = file.tensors[role];
    const values = decode('f32', readTensor(file, role));
    return inOut
      ? np.array(transpose(values, columns), { shape: [columns, rows] })
      : np.array(values, { shape: [rows, columns] });
  });
  const linear = (x, weight) => np.matmul(x, inOut ? weight : weight.transpose());
  const block = jit((x, gate, up, down) => linear(nn.silu(linear(x.ref, gate)).mul(linear(x, up)), down));
  return {
    prepare(x, tokens) {
      const call = () => block(np.array(x, { shape: [tokens, file.dModel] }), ...weights.map(({ ref }) => ref)).data();
      return { call, result: call };
    },
    close() {
      for (const held of [block, ...weights]) held.dispose();
    },
  };
}
