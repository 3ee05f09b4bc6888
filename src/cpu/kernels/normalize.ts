import { at } from '../../compiler/builder.js';
import type { Address, Vector } from '../../compiler/ir.js';
import { eachInTask, type Kernel } from './kernel.js';

/** The floor under the norm in PyTorch's `normalize`. */
const EPSILON = 1e-12;

/** Scales each of the task's rows to unit L2 norm, in place. */
export const normalizeKernel: Kernel<'rows' | 'width'> = {
  key: 'normalize',
  names: ['rows', 'width'],
  build(k, frame) {
    const width = frame.argument('width');
    eachInTask(k, frame, 1, (row) => {
      const start = k.plus(k.times(k.times(row, width), 4), frame.argument('rows'));
      const eachVector = (body: (value: Vector, address: Address, mask: Vector) => void): void =>
        k.loop(width, k.target.lanes, (column) => {
          const mask = k.laneMask(0, k.minus(width, column));
          const address = at(k.plus(k.times(column, 4), start));
          body(k.loadMasked(address, mask), address, mask);
        });
      const squares = k.vector(0);
      eachVector((value) => k.set(squares, k.fma(value, value, squares)));
      const inverse = k.div(1, k.max(EPSILON, k.unary('sqrt', k.reduce('add', [squares]))));
      eachVector((value, address, mask) => k.storeMasked(address, k.mul(value, inverse), mask));
    });
  },
};
