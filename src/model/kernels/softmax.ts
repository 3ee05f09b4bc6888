import { at } from '../../compiler/builder.js';
import type { Vector } from '../../compiler/ir.js';
import { eachInTask, type Kernel } from '../../cpu/kernels/kernel.js';
import { eachPiece } from '../../cpu/kernels/rows.js';
import { decay } from '../../math/functions.js';

/** Stores two floats for each of the task's rows: its peak, and the sum of exp((x − peak) · the float at `sharpness`). */
export const softmaxTotalsKernel: Kernel<'rows' | 'width' | 'totals' | 'sharpness'> = {
  key: 'softmax totals',
  names: ['rows', 'width', 'totals', 'sharpness'],
  build(k, frame) {
    const width = frame.argument('width');
    eachInTask(k, frame, 1, (index) => {
      const row = k.plus(k.times(k.times(index, width), 4), frame.argument('rows'));
      const eachValue = (body: (x: Vector) => void): void =>
        eachPiece(k, width, ({ load, mask }) =>
          body(mask ? k.ifLess(k.unary('toFloat', mask), 0, load(row), -Infinity) : load(row)),
        );
      const peaks = k.vector(-Infinity);
      eachValue((x) => k.set(peaks, k.max(peaks, x)));
      const peak = k.reduce('max', [peaks]);
      const [total, sharpness] = [k.vector(0), k.broadcast(at(frame.argument('sharpness')))];
      eachValue((x) => k.set(total, k.add(total, decay<Vector>(k, k.mul(k.sub(peak, x), sharpness)))));
      const results = k.plus(k.times(index, 8), frame.argument('totals'));
      k.store(at(results), peak, 4);
      k.store(at(results, 4), k.reduce('add', [total]), 4);
    });
  },
};
