/** TensorFlow.js on its Wasm back end, which has one thread under Node. */

import '@tensorflow/tfjs-backend-wasm';
import tf from '@tensorflow/tfjs-core';
import { decode } from '../weights/codec.js';
import { PROJECTIONS } from '../weights/layer-file.js';
import { readTensor } from '../weights/read.js';

export const version = () => tf.version_core;

export async function open(file) {
  tf.env().set('PROD', true);
  if (!(await tf.setBackend('wasm'))) throw new Error('the Wasm back end did not start');
  // Only an untransposed product reaches XNNPACK, which then keeps the packed weights.
  const [gate, up, down] = PROJECTIONS.map((role) => {
    const { rows, columns } = file.tensors[role];
    return tf.tidy(() => tf.transpose(tf.tensor2d(decode('f32', readTensor(file, role)), [rows, columns])));
  });
  return {
    prepare(input, tokens) {
      const call = () =>
        tf.tidy(() => {
          const x = tf.tensor2d(input, [tokens, file.dModel]);
          const g = tf.matMul(x, gate);
          return tf.matMul(tf.mul(tf.mul(g, tf.sigmoid(g)), tf.matMul(x, up)), down).dataSync();
        });
      return { call, result: call };
    },
    close: () => tf.dispose([gate, up, down]),
  };
}
