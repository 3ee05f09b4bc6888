import { at } from '../../compiler/builder.js';
import type { Int } from '../../compiler/ir.js';
import { rewriteRecords } from '../../cpu/kernels/convert.js';
import { eachInTask, type Kernel } from '../../cpu/kernels/kernel.js';
import { panelWidth } from '../../cpu/kernels/panel.js';
import { remainder } from '../../cpu/kernels/rows.js';
import { BLOCK, type Layout, layoutOf } from '../../cpu/layout.js';

const NAMES = ['weights', 'outputBytes', 'ids', 'rows', 'width'] as const;

/** Reads the row of each of the task's 32-bit ids out of a packed matrix, which can so serve as the output layer too. */
export function embeddingKernel(layout: Layout): Kernel<(typeof NAMES)[number]> {
  const step = BLOCK * layout.recordsPerHeader;
  return {
    key: `embedding ${layout.name}`,
    names: NAMES,
    build(k, frame) {
      eachInTask(k, frame, 1, (token) => {
        const id = k.read(at(k.plus(k.times(token, 4), frame.argument('ids'))), 4);
        const lane = remainder(k, id, panelWidth(k));
        const panel = k.plus(k.times(k.minus(id, lane), frame.argument('outputBytes')), frame.argument('weights'));
        const row = k.plus(k.times(k.times(frame.argument('width'), token), 4), frame.argument('rows'));
        const copyFrom = (first: Int): void => {
          const widened = { layout: layoutOf('f32'), pointer: frame.scratch() };
          rewriteRecords(k, { layout, pointer: panel }, widened, k.int(layout.recordsPerHeader));
          const value = k.plus(k.times(lane, 4), frame.scratch());
          k.loop(k.least(k.minus(frame.argument('width'), first), k.int(step)), 1, () => {
            k.write(at(row), k.read(at(value), 4), 4);
            k.advance(value, 4 * panelWidth(k));
            k.advance(row, 4);
          });
        };
        k.loop(() => frame.argument('width'), step, copyFrom);
      });
    },
  };
}
