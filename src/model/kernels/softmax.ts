/** Sums of weights over rows of logits. `settings` points to two floats: 1 / temperature, and a floor. */

import { at, type Builder } from '../../compiler/builder.js';
import type { Int, Vector } from '../../compiler/ir.js';
import { eachInTask, type Kernel } from '../../cpu/kernels/kernel.js';
import { eachPiece } from '../../cpu/kernels/rows.js';
import { decay } from '../../math/functions.js';

const NAMES = ['rows', 'width', 'totals', 'settings'] as const;
type SoftmaxKernel = Kernel<(typeof NAMES)[number]>;

/** A draw goes through the totals of blocks of this many logits, and then through one block. */
export const TOTAL_BLOCK = 256;

const eachLogit = (k: Builder, row: Int, width: Int, body: (x: Vector) => void): void =>
  eachPiece(k, width, ({ load, mask }) =>
    body(mask ? k.ifLess(k.unary('toFloat', mask), 0, load(row), -Infinity) : load(row)),
  );

const weightOf = (k: Builder, x: Vector, peak: Vector, sharpness: Vector): Vector =>
  decay<Vector>(k, k.mul(k.sub(peak, x), sharpness));

/** Stores two floats for each of the task's rows: its peak, and the sum of exp((x − peak) / temperature). */
export const softmaxTotalsKernel: SoftmaxKernel = {
  key: 'softmax totals',
  names: NAMES,
  build(k, frame) {
    const width = frame.argument('width');
    eachInTask(k, frame, 1, (index) => {
      const row = k.plus(k.times(k.times(index, width), 4), frame.argument('rows'));
      const peaks = k.vector(-Infinity);
      eachLogit(k, row, width, (x) => k.set(peaks, k.max(peaks, x)));
      const peak = k.reduce('max', [peaks]);
      const [total, sharpness] = [k.vector(0), k.broadcast(at(frame.argument('settings')))];
      eachLogit(k, row, width, (x) => k.set(total, k.add(total, weightOf(k, x, peak, sharpness))));
      const results = k.plus(k.times(index, 8), frame.argument('totals'));
      k.store(at(results), peak, 4);
      k.store(at(results, 4), k.reduce('add', [total]), 4);
    });
  },
};

/** For one row, after its two floats: the sum of the weights of the logits above the floor, in each of the task's blocks. */
export const blockTotalsKernel: SoftmaxKernel = {
  key: 'softmax block totals',
  names: NAMES,
  build(k, frame) {
    const [totals, settings] = [frame.argument('totals'), frame.argument('settings')];
    const [peak, sharpness, floor] = [at(totals), at(settings), at(settings, 4)].map(k.broadcast);
    eachInTask(k, frame, 1, (index) => {
      const first = k.times(index, TOTAL_BLOCK);
      const width = k.least(k.minus(frame.argument('width'), first), k.int(TOTAL_BLOCK));
      const total = k.vector(0);
      eachLogit(k, k.plus(k.times(first, 4), frame.argument('rows')), width, (x) =>
        k.set(total, k.add(total, k.ifLess(floor, x, weightOf(k, x, peak, sharpness), 0))),
      );
      k.store(at(k.plus(k.times(index, 4), totals), 8), k.reduce('add', [total]), 4);
    });
  },
};
