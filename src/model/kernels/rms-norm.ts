import { at, type Builder } from '../../compiler/builder.js';
import type { Int, Vector } from '../../compiler/ir.js';
import { eachInTask, type Kernel } from '../../cpu/kernels/kernel.js';
import { eachPiece, rowAt } from '../../cpu/kernels/rows.js';

const NAMES = ['from', 'to', 'stride', 'parts', 'width', 'weight', 'constants'] as const;

/** 1 / √(mean(x²) + ε), in every lane. `constants` points to two floats: 1 / width and ε. */
export function inverseRms(k: Builder, row: Int, width: Int, constants: Int): Vector {
  const squares = k.vector(0);
  eachPiece(k, width, ({ load }) => {
    const x = load(row);
    k.set(squares, k.fma(x, x, squares));
  });
  const [perValue, epsilon] = [0, 4].map((offset) => k.broadcast(at(constants, offset)));
  return k.div(1, k.unary('sqrt', k.fma(k.reduce('add', [squares]), perValue, epsilon)));
}

/** Normalises the task's tokens, in place if wished. A token has `parts` runs of `width` values, each taken apart. */
export const rmsNormKernel: Kernel<(typeof NAMES)[number]> = {
  key: 'rms norm',
  names: NAMES,
  build(k, frame) {
    const [width, weight] = [frame.argument('width'), frame.argument('weight')];
    eachInTask(k, frame, 1, (token) => {
      const from = rowAt(k, frame.argument('from'), frame.argument('stride'), token);
      const to = rowAt(k, frame.argument('to'), frame.argument('stride'), token);
      const normalize = (): void => {
        const inverse = inverseRms(k, from, width, frame.argument('constants'));
        eachPiece(k, width, ({ load, store }) => store(to, k.mul(k.mul(load(from), inverse), load(weight))));
        for (const row of [from, to]) k.advance(row, k.times(width, 4));
      };
      k.loop(() => frame.argument('parts'), 1, normalize);
    });
  },
};
