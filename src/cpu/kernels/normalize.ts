/** Scaling rows to unit L2 norm, and its gradient. */

import type { Builder } from '../../compiler/builder.js';
import type { Int, Vector } from '../../compiler/ir.js';
import { eachInTask, type Frame, type Kernel } from './kernel.js';
import { eachPiece } from './rows.js';

/** The floor under the norm in PyTorch's `normalize`. */
const EPSILON = 1e-12;

/** Visits one row of each array in step, a vector at a time. What `body` returns replaces the first array's values. */
function eachVector<Name extends string>(
  k: Builder,
  frame: Frame<Name | 'width'>,
  arrays: readonly Name[],
  row: Int,
  body: (...values: Vector[]) => unknown,
): void {
  const width = frame.argument('width');
  const starts = arrays.map((name) => k.plus(k.times(k.times(row, width), 4), frame.argument(name)));
  eachPiece(k, width, ({ load, store }) => {
    const result = body(...starts.map((start) => load(start)));
    if (result) store(starts[0], result as Vector);
  });
}

function dot<Name extends string>(k: Builder, frame: Frame<Name | 'width'>, arrays: readonly Name[], row: Int): Vector {
  const sums = k.vector(0);
  eachVector(k, frame, arrays, row, (a, b = a) => k.set(sums, k.fma(a, b, sums)));
  return k.reduce('add', [sums]);
}

/** Scales each of the task's rows, in place. */
export const normalizeKernel: Kernel<'rows' | 'width'> = {
  key: 'normalize',
  names: ['rows', 'width'],
  build(k, frame) {
    eachInTask(k, frame, 1, (row) => {
      const inverse = k.div(1, k.max(EPSILON, k.unary('sqrt', dot(k, frame, ['rows'], row))));
      eachVector(k, frame, ['rows'], row, (value) => k.mul(value, inverse));
    });
  },
};

/** Replaces rows, as they were before scaling, by their gradients. */
export const normalizeGradientKernel: Kernel<'rows' | 'gradients' | 'width'> = {
  key: 'normalize gradient',
  names: ['rows', 'gradients', 'width'],
  build(k, frame) {
    eachInTask(k, frame, 1, (row) => {
      const norm = k.unary('sqrt', dot(k, frame, ['rows'], row));
      const inverse = k.div(1, k.max(EPSILON, norm));
      // The part of the gradient along the row is lost, unless the floor is what the row was divided by.
      const along = k.mul(k.mul(dot(k, frame, ['rows', 'gradients'], row), inverse), inverse);
      const lost = k.ifLess(norm, EPSILON, 0, k.sub(0, along));
      eachVector(k, frame, ['rows', 'gradients'], row, (value, gradient) =>
        k.mul(k.fma(value, lost, gradient), inverse),
      );
    });
  },
};
