/** Turns panels back into rows of floats. */

import { at, range } from '../../compiler/builder.js';
import type { Vector } from '../../compiler/ir.js';
import type { FloatType } from '../../formats/narrow.js';
import { weightTypes } from '../../formats/types.js';
import { BLOCK, type Layout } from '../layout.js';
import { eachInTask, type Kernel } from './kernel.js';
import { eachRecord, panelWidth } from './panel.js';
import { toBf16, toF16 } from './rounding.js';
import { transposeLanes } from './transpose.js';

const NAMES = ['panels', 'records', 'rows', 'largest'] as const;

/**
 * Each of the task's outputs has `records` records, and becomes a row of that many blocks. For a 16-bit type, the
 * word at `largest` gets the bits of the largest size.
 */
export function unpackKernel(layout: Layout, type: FloatType = 'f32'): Kernel<(typeof NAMES)[number]> {
  const bytes = weightTypes[type].blockBytes;
  const round = { f32: undefined, f16: toF16, bf16: toBf16 }[type];
  return {
    key: `unpack ${layout.name} to ${type}`,
    names: NAMES,
    build(k, frame) {
      const { lanes } = k.target;
      const [panel, records] = [frame.argument('panels'), frame.argument('records')];
      const rowBytes = k.times(records, bytes * BLOCK);
      const largest = round && k.vector(0);
      const encode = (value: Vector): Vector => {
        if (!round || !largest) return value;
        const rounded = round(k, value);
        k.set(largest, k.binary('maxInt', largest, k.mask(rounded, 0x7fff)));
        return rounded;
      };
      eachInTask(k, frame, panelWidth(k), (output) => {
        const corner = k.plus(k.times(output, rowBytes), frame.argument('rows'));
        eachRecord(k, layout, [panel], records, (strips) => {
          for (const [vector, strip] of strips.entries()) {
            for (const first of range(BLOCK / lanes).map((n) => n * lanes)) {
              const row = k.plus(k.times(rowBytes, vector * lanes), corner);
              for (const values of transposeLanes(k, (i) => encode(strip.value(first + i)))) {
                k.store(at(row, bytes * first), round ? k.unary('narrowShorts', values) : values, bytes * lanes);
                k.advance(row, rowBytes);
              }
            }
          }
          k.advance(corner, bytes * BLOCK);
        });
      });
      if (largest) k.store(at(frame.argument('largest')), k.reduce('maxInt', [largest]), 4);
    },
  };
}
