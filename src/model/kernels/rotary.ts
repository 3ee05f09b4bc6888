/** Rotary positions. Value i of a head is paired with value i + headSize / 2, as in transformers. */

import type { Builder } from '../../compiler/builder.js';
import type { Vector } from '../../compiler/ir.js';
import { eachInTask, type Kernel } from '../../cpu/kernels/kernel.js';
import { eachPiece, rowAt } from '../../cpu/kernels/rows.js';

const NAMES = ['rows', 'stride', 'heads', 'angles'] as const;

/** For each position from `first`, a cosine for each frequency and then a sine for each. */
export function fillAngles(table: Float32Array, frequencies: Float32Array, first: number, count: number): void {
  const pairs = frequencies.length;
  for (let row = 0; row < count; row++) {
    for (let pair = 0; pair < pairs; pair++) {
      // Models are trained with the angle rounded to float32.
      const angle = Math.fround((first + row) * frequencies[pair]);
      table[2 * pairs * row + pair] = Math.cos(angle);
      table[2 * pairs * row + pairs + pair] = Math.sin(angle);
    }
  }
}

export const rotated = (k: Builder, x: Vector, y: Vector, cos: Vector, sin: Vector): Vector[] => [
  k.sub(k.mul(x, cos), k.mul(y, sin)),
  k.fma(x, sin, k.mul(y, cos)),
];

/** Rotates `heads` consecutive heads of each of the task's tokens, in place. `angles` has a row for each token. */
export function rotaryKernel(headSize: number): Kernel<(typeof NAMES)[number]> {
  const halfBytes = 2 * headSize;
  return {
    key: `rotary ${headSize}`,
    names: NAMES,
    build(k, frame) {
      eachInTask(k, frame, 1, (token) => {
        const head = rowAt(k, frame.argument('rows'), frame.argument('stride'), token);
        const angles = k.plus(k.times(token, 4 * headSize), frame.argument('angles'));
        k.loop(frame.argument('heads'), 1, () => {
          eachPiece(k, headSize / 2, ({ load, store }) => {
            const [x, y, cos, sin] = [load(head), load(head, halfBytes), load(angles), load(angles, halfBytes)];
            for (const [half, value] of rotated(k, x, y, cos, sin).entries()) store(head, value, half * halfBytes);
          });
          k.advance(head, 4 * headSize);
        });
      });
    },
  };
}
