/** The matrix product: tokens times the task's outputs, into the thread's sums. */

import { at, type Builder, range } from '../../compiler/builder.js';
import type { Capabilities, Int } from '../../compiler/ir.js';
import { BLOCK, bytesPerOutput, flatLayout, type Layout, layoutOf } from '../layout.js';
import type { ActivationFormat } from './activations.js';
import { rewriteRecords } from './convert.js';
import { eachInTask, type Frame, type Kernel, LINE_BYTES, SCRATCH } from './kernel.js';
import { panelWidth } from './panel.js';
import { multiplyTile, SUM_ROW_BYTES, type Tile, tallestTile } from './tile.js';

export const PRODUCT_NAMES = ['weights', 'outputBytes', 'records', 'tokens', 'tiles', 'sums', 'prefetchStep'] as const;
export type ProductFrame = Frame<(typeof PRODUCT_NAMES)[number]>;

export interface Product {
  readonly layout: Layout;
  readonly format: ActivationFormat;
  readonly height: number;
  /** One tile reads each weight once, as it streams past. Several share a slice of a panel while it is in cache. */
  readonly manyTiles: boolean;
}

/** Far enough to cover the wait for memory, and near enough that every stream's lines stay in the first cache. */
const STREAM_PREFETCH_BYTES = 4096;

/**
 * Records in a slice, which should fill most of the first cache. Float sums restart at each slice, with one tile as
 * with many, and that also keeps the rounding error of a long sum small.
 */
export const sliceRecords = ({ compute }: ActivationFormat): number => (compute === 'f32' ? 8 : 16);

/** What many tiles read. Where weights take work to decode, a slice is first unpacked, once for all of them. */
export function sharedLayout(target: Capabilities, layout: Layout, { compute }: ActivationFormat): Layout {
  if (compute === 'int8') return layout.element.bits(0)[0][1] === 8 ? layout : flatLayout(layout);
  // A bfloat16 is widened by one shift or mask, which costs less than a trip through memory if we allot the registers.
  return layout.element.encoding === 'bf16' && !target.reschedules ? layout : layoutOf('f32');
}

/** How far the prefetch of the next slice moves at a time, so that it ends as the last tile does. */
export const prefetchStep = (tiles: number): number => Math.min(LINE_BYTES, Math.ceil((2 * LINE_BYTES) / tiles));

/** Calls `line` for this part's share of the lines in `bytes`. */
export function shareOfLines(part: number, parts: number, bytes: number, line: (offset: number) => void): void {
  const lines = Math.ceil(bytes / LINE_BYTES);
  for (let n = Math.ceil((part * lines) / parts); n < Math.ceil(((part + 1) * lines) / parts); n++)
    line(n * LINE_BYTES);
}

/** Stands in for a prefetch. These loads wait for memory all at once, where a tile's would each wait in turn. */
function touchLines(k: Builder, start: Int, bytes: Int): void {
  k.loop(bytes, LINE_BYTES, (offset) => k.read(at(k.plus(start, offset))));
}

const blockBytes = (k: Builder, frame: ProductFrame, height: number): Int =>
  k.times(frame.argument('tiles'), height * SUM_ROW_BYTES);

function sumsAt(k: Builder, frame: ProductFrame, height: number, output: Int): Int {
  const local = k.minus(output, frame.begin());
  const skipped = k.times(k.scaled(local, 1, BLOCK), k.minus(blockBytes(k, frame, height), SUM_ROW_BYTES));
  return k.plus(k.plus(k.plus(skipped, k.times(local, 4)), frame.scratch()), frame.argument('sums'));
}

const panelAt = (k: Builder, frame: ProductFrame, output: Int): Int =>
  k.plus(k.times(frame.argument('outputBytes'), output), frame.argument('weights'));

export function clearSums(k: Builder, frame: ProductFrame, height: number): void {
  const end = sumsAt(k, frame, height, frame.end());
  const row = k.plus(frame.scratch(), frame.argument('sums'));
  const zero = k.vector(0);
  k.repeatWhileBelow(row, () => {
    for (const vector of range(BLOCK / k.target.lanes)) k.store(at(row, vector * k.vectorBytes), zero);
    k.advance(row, SUM_ROW_BYTES);
    return end;
  });
}

export const sliceLength = (k: Builder, frame: ProductFrame, format: ActivationFormat, first: Int): Int =>
  k.least(k.minus(frame.argument('records'), first), k.int(sliceRecords(format)));

/** How many panels a tile takes at once, to have enough independent sums and memory streams; then what is left over. */
function panelCounts(k: Builder, { layout, format, height }: Product): number[] {
  // With four lanes, one token's sums over two panels would wait on each other. Tasks are whole blocks, so none is left.
  const inBlock = BLOCK / panelWidth(k);
  if (height === 1 && inBlock > 2 && layout.element.encoding === 'f32') return [inBlock];
  return height <= Math.min(tallestTile(k.target, layout, format, 2), format.corrections ? 4 : height) ? [2, 1] : [1];
}

function streamOnce(k: Builder, frame: ProductFrame, product: Product): void {
  const { layout, format, height } = product;
  const width = panelWidth(k);
  const output = frame.begin();
  for (const count of panelCounts(k, product)) {
    const limit = (): Int => k.minus(k.plus(frame.end(), width), (count - 1) * width);
    const pastFirst = k.plus(output, width);
    k.when(pastFirst, limit(), () =>
      k.repeatWhileBelow(pastFirst, () => {
        const panels = range(count).map((n) => panelAt(k, frame, k.plus(output, n * width)));
        const sums = range(count).map((n) => sumsAt(k, frame, height, k.plus(output, n * width)));
        const tokens = frame.argument('tokens');
        const prefetch = (part: number, parts: number, bytes: number): void =>
          shareOfLines(part, parts, bytes, (offset) => {
            for (const panel of panels) k.prefetch(at(panel, offset + STREAM_PREFETCH_BYTES), 1);
          });
        const tile = { layout, format, height, panels, sums, tokens, prefetch };
        const allRecords = (): Int => frame.argument('records');
        if (format.corrections) multiplyTile(k, { ...tile, records: allRecords });
        else {
          k.loop(allRecords, sliceRecords(format), (first) =>
            multiplyTile(k, { ...tile, records: () => sliceLength(k, frame, format, first) }),
          );
        }
        k.advance(output, count * width);
        k.advance(pastFirst, count * width);
        return limit();
      }),
    );
  }
}

interface Slice extends Pick<Tile, 'records'> {
  /** Its first record, and the first output of its panel. */
  readonly first: Int;
  readonly output: Int;
  weights(): Int;
  /** Asked for at each tile, with where its tokens start. */
  prefetcher(tokens: Int): Tile['prefetch'];
}

/** Multiplies every tile of tokens by one slice of a panel. */
export function multiplySlice(
  k: Builder,
  frame: ProductFrame,
  { layout, format, height }: Omit<Product, 'manyTiles'>,
  slice: Slice,
): void {
  const { first, records } = slice;
  const sums = sumsAt(k, frame, height, slice.output);
  k.loop(
    () => frame.argument('tiles'),
    1,
    (index) => {
      const record = k.plus(k.times(frame.argument('records'), index), first);
      const tokens = k.plus(k.times(record, height * format.recordBytes), frame.argument('tokens'));
      const prefetch = slice.prefetcher(tokens);
      multiplyTile(k, { layout, format, height, panels: [slice.weights()], sums: [sums], tokens, records, prefetch });
      k.advance(sums, height * SUM_ROW_BYTES);
    },
  );
}

function shareSlices(k: Builder, frame: ProductFrame, { layout, format, height }: Product): void {
  const width = panelWidth(k);
  const shared = sharedLayout(k.target, layout, format);
  const slice = sliceRecords(format);
  const sliceBytes = bytesPerOutput(layout, slice) * width;
  const sliceAt = (output: Int, first: Int): Int =>
    k.plus(panelAt(k, frame, output), k.scaled(first, sliceBytes, slice));

  // Slices are the outer loop, so that this slice of all the tokens stays in the second cache from panel to panel.
  k.loop(
    () => frame.argument('records'),
    slice,
    (first) =>
      eachInTask(k, frame, width, (output) => {
        const records = sliceLength(k, frame, format, first);
        const weights = sliceAt(output, first);
        if (shared !== layout) {
          const unpacked = (): Int => k.plus(frame.scratch(), SCRATCH.unpacked);
          rewriteRecords(k, { layout, pointer: weights }, { layout: shared, pointer: unpacked() }, records);
          k.set(weights, unpacked());
        } else if (!k.target.prefetch) touchLines(k, weights, k.scaled(records, sliceBytes, slice));

        const next = k.plus(output, width);
        const ahead = sliceAt(next, first);
        k.when(k.minus(frame.end(), 1), next, () => k.set(ahead, sliceAt(frame.begin(), k.plus(first, slice))));
        const step = frame.argument('prefetchStep');
        // With two tiles, each fetches half of the next slice. With more, the steps are shorter.
        const share = sliceBytes / (2 * bytesPerOutput(shared, slice) * width);
        const prefetch = (part: number, parts: number, bytes: number): void =>
          shareOfLines(part, parts, bytes * share, () => {
            k.prefetch(at(ahead), 2);
            k.advance(ahead, step);
          });

        multiplySlice(
          k,
          frame,
          { layout: shared, format, height },
          { first, output, weights: () => k.int(weights), records, prefetcher: () => prefetch },
        );
      }),
  );
}

export function productKernel(product: Product): Kernel<(typeof PRODUCT_NAMES)[number]> {
  return {
    key: `product ${product.layout.name} × ${product.format.key}, ${product.height}${product.manyTiles ? ' shared' : ''}`,
    names: PRODUCT_NAMES,
    build(k, frame) {
      clearSums(k, frame, product.height);
      if (product.manyTiles) shareSlices(k, frame, product);
      else streamOnce(k, frame, product);
    },
  };
}
