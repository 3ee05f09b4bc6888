/**
 * The key-value cache is a table of pages, each for a run of positions, so it grows without copying. A page has one
 * slot for each key-value head of each layer: the keys, with one position per lane, and then the values, as rows.
 * In bfloat16 a word holds two neighbours along the axis that is summed over: two of a key's values, or two positions.
 */

import { at, type Builder, range } from '../../compiler/builder.js';
import type { Capabilities, Int, Vector } from '../../compiler/ir.js';
import { eachInTask, type Frame, type Kernel } from '../../cpu/kernels/kernel.js';
import { toBf16 } from '../../cpu/kernels/rounding.js';
import { eachPiece, remainder, rowAt } from '../../cpu/kernels/rows.js';
import { roundUp } from '../../cpu/machines/machine.js';

export const PAGE_POSITIONS = 64;
export const PAGE_ENTRY_BYTES = 8;

export interface CacheFormat {
  readonly headSize: number;
  readonly type: 'f32' | 'bf16';
}

/**
 * A head's slot in page n is at `slot` plus entry n of the table `pages`. Token 0 is `first` after the 32-bit number
 * that `position` points to, so that one program serves every step of a generation.
 */
export const CACHE_NAMES = ['pages', 'slot', 'position', 'first'] as const;
export type CacheName = (typeof CACHE_NAMES)[number];

export interface Slot {
  readonly perWord: 1 | 2;
  readonly keyWords: number;
  readonly valuesOffset: number;
  readonly valueRowBytes: number;
  readonly bytes: number;
}

export function slotOf({ lanes }: Capabilities, { headSize, type }: CacheFormat): Slot {
  const perWord = type === 'f32' ? 1 : 2;
  const keyWords = headSize / perWord;
  const valuesOffset = 4 * keyWords * PAGE_POSITIONS;
  const valueRowBytes = 4 * roundUp(headSize, lanes);
  const bytes = valuesOffset + (valueRowBytes * PAGE_POSITIONS) / perWord;
  return { perWord, keyWords, valuesOffset, valueRowBytes, bytes };
}

export const positionOf = (k: Builder, frame: Frame<CacheName>, token: Int): Int =>
  k.plus(k.plus(k.read(at(frame.argument('position')), 4), frame.argument('first')), token);

/** The slot in the page that holds a position. */
export function slotAt(k: Builder, frame: Frame<CacheName>, position: Int): Int {
  const entry = k.plus(k.times(k.scaled(position, 1, PAGE_POSITIONS), PAGE_ENTRY_BYTES), frame.argument('pages'));
  return k.plus(k.read(at(entry)), frame.argument('slot'));
}

/** Writes `count` floats times `factor` as bfloat16s, and then zeros to the end of a vector. */
export function narrowRow(k: Builder, from: Int, to: Int, count: number, factor = 1): void {
  let offset = 0;
  eachPiece(k, count, ({ load }) => {
    k.store(at(to, offset), k.unary('narrowShorts', toBf16(k, k.mul(load(from), factor))), k.vectorBytes / 2);
    offset += k.vectorBytes / 2;
  });
}

const NAMES = ['keys', 'values', 'stride', ...CACHE_NAMES] as const;

/** Puts one head's key and value of each token into the cache. Neighbours may share words, so all are one task. */
export function appendKernel(format: CacheFormat): Kernel<(typeof NAMES)[number]> {
  const { headSize, type } = format;
  return {
    key: `append ${headSize} in ${type}`,
    names: NAMES,
    build(k, frame) {
      const { perWord, keyWords, valuesOffset, valueRowBytes } = slotOf(k.target, format);
      eachInTask(k, frame, 1, (token) => {
        const position = positionOf(k, frame, token);
        const slot = slotAt(k, frame, position);
        const inPage = remainder(k, position, PAGE_POSITIONS);

        const given = rowAt(k, frame.argument('keys'), frame.argument('stride'), token);
        const key = type === 'f32' ? given : frame.scratch();
        if (key !== given) narrowRow(k, given, key, headSize);
        const lane = remainder(k, inPage, k.target.lanes);
        const column = k.plus(k.times(k.plus(k.times(k.minus(inPage, lane), keyWords), lane), 4), slot);
        for (const i of range(keyWords)) k.write(at(column, i * k.vectorBytes), k.read(at(key, 4 * i), 4), 4);

        const value = rowAt(k, frame.argument('values'), frame.argument('stride'), token);
        const row = k.plus(k.times(k.scaled(inPage, 1, perWord), valueRowBytes), k.plus(slot, valuesOffset));
        const write = (word: (value: Vector, old: () => Vector) => Vector) => (): void =>
          eachPiece(k, headSize, ({ load, store }) =>
            store(
              row,
              word(load(value), () => load(row)),
            ),
          );
        if (type === 'f32') write((x) => x)();
        else {
          // An even position starts its words, which clears whatever the page held before.
          const completeWords = write((x, old) => k.or(k.shift('shiftLeft', toBf16(k, x), 16), old()));
          k.when(
            remainder(k, inPage, 2),
            1,
            write((x) => toBf16(k, x)),
            completeWords,
          );
        }
      });
    },
  };
}
