/**
 * What attention has summed for one query over some positions: the weighted values, the highest score, and the total of
 * the weights, which are exp(score − that peak). Each chunk of positions gets sums of its own, and these are merged in
 * order. So the bits are the same whether one thread takes all the chunks or many share them.
 */

import { at, type Builder } from '../../compiler/builder.js';
import type { Capabilities, Int, Vector } from '../../compiler/ir.js';
import { eachInTask, type Frame, type Kernel } from '../../cpu/kernels/kernel.js';
import { eachPiece, rowAt } from '../../cpu/kernels/rows.js';
import { roundUp } from '../../cpu/machines/machine.js';
import { decay } from '../../math/functions.js';
import { CACHE_NAMES, type CacheName, positionOf } from './cache.js';

/** A tile's scores for this many positions stay in the first cache. */
export const CHUNK_POSITIONS = 512;
export const LOWEST_SCORE = -3e38;

/** Offsets in bytes. The values come first, in whole vectors, and the total is still spread over its lanes. */
export function sumsLayout({ lanes }: Capabilities, headSize: number): Record<'peak' | 'total' | 'bytes', number> {
  const peak = 4 * roundUp(headSize, lanes);
  return { peak, total: peak + 4 * lanes, bytes: peak + 8 * lanes };
}

export function clearSums(k: Builder, headSize: number, sums: Int): void {
  const { peak, bytes } = sumsLayout(k.target, headSize);
  const [zero, lowest] = [k.vector(0), k.vector(LOWEST_SCORE)];
  for (let offset = 0; offset < bytes; offset += k.vectorBytes)
    k.store(at(sums, offset), offset === peak ? lowest : zero);
}

export function mergeSums(k: Builder, headSize: number, sums: Int, added: Int): void {
  const { peak, bytes } = sumsLayout(k.target, headSize);
  const peaks = [sums, added].map((each) => k.load(at(each, peak)));
  const highest = k.max(peaks[0], peaks[1]);
  const [old, fresh] = k.inLockstep(peaks, (each) => decay<Vector>(k, k.sub(highest, each)));
  for (let offset = 0; offset < bytes; offset += k.vectorBytes) {
    const scaled = (): Vector => k.fma(k.load(at(added, offset)), fresh, k.mul(k.load(at(sums, offset)), old));
    k.store(at(sums, offset), offset === peak ? highest : scaled());
  }
}

export function storeMean(k: Builder, headSize: number, sums: Int, output: Int): void {
  const inverse = k.div(1, k.reduce('add', [k.load(at(sums, sumsLayout(k.target, headSize).total))]));
  eachPiece(k, headSize, ({ load, store }) => store(output, k.mul(load(sums), inverse)));
}

/** The chunks that a lone token attends to. */
export const chunkCount = (k: Builder, frame: Frame<CacheName>): Int =>
  k.plus(k.scaled(positionOf(k, frame, k.int(0)), 1, CHUNK_POSITIONS), 1);

/** Each head has the sums of its chunks one after another, `sumsStride` bytes after those of the last head. */
export const SUMS_NAMES = ['rows', 'sums', 'sumsStride', ...CACHE_NAMES] as const;

/** Ends a lone token's attention for the task's heads, whose results go to `rows`. */
export function mergeKernel(headSize: number): Kernel<(typeof SUMS_NAMES)[number]> {
  return {
    key: `merge attention ${headSize}`,
    names: SUMS_NAMES,
    build(k, frame) {
      eachInTask(k, frame, 1, (head) => {
        const sums = frame.scratch();
        const added = rowAt(k, frame.argument('sums'), frame.argument('sumsStride'), head);
        clearSums(k, headSize, sums);
        k.loop(chunkCount(k, frame), 1, () => {
          mergeSums(k, headSize, sums, added);
          k.advance(added, sumsLayout(k.target, headSize).bytes);
        });
        storeMean(k, headSize, sums, k.plus(k.times(head, 4 * headSize), frame.argument('rows')));
      });
    },
  };
}
