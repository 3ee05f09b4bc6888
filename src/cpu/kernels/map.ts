/**
 * Everything element-wise is this one kernel: values come from some streams, pass through a function and go to others.
 * It rounds the input for the first product, and as a product's epilogue applies biases, the gate and the next rounding.
 */

import { at, type Builder, range } from '../../compiler/builder.js';
import type { Int, Vector } from '../../compiler/ir.js';
import { BLOCK } from '../layout.js';
import { type ActivationFormat, storeRecord } from './activations.js';
import type { Frame, Kernel } from './kernel.js';
import { SUM_ROW_BYTES } from './tile.js';

/** Each stream has two arguments: where it starts, and a stride. */
export type Stream =
  /** Rows of floats, `stride` bytes apart. With `picked`, token t is in the row that the table `picks` gives. */
  | { readonly kind: 'rows'; readonly picked?: boolean }
  /** A product's sums in the thread's scratch, with blocks `stride` bytes apart. */
  | { readonly kind: 'sums' }
  /** One float for each token, `stride` bytes apart. */
  | { readonly kind: 'scalars' }
  /** Tiles of `height` tokens, `stride` bytes apart. */
  | { readonly kind: 'tiles'; readonly format: ActivationFormat };

export interface Elementwise {
  readonly key: string;
  /** `values` has one vector for each source. */
  apply(k: Builder, values: Vector[]): Vector;
}

export const streamNames = (index: number): [string, string] => [`start${index}`, `stride${index}`];

const streamKey = (stream: Stream): string =>
  stream.kind === 'tiles' ? stream.format.key : stream.kind === 'rows' && stream.picked ? 'picked' : stream.kind;

/** The counters of the loops, from which each stream finds its place. */
interface Position {
  readonly token: Int;
  readonly tile: Int;
  readonly tokenInTile: Int;
}

/** Where a token starts in a stream, and how far apart its blocks are. */
function locate(
  k: Builder,
  frame: Frame<string>,
  stream: Stream,
  index: number,
  position: Position,
): (block: Int) => Int {
  const [start, stride] = streamNames(index).map((name) => () => frame.argument(name));
  const { token, tile, tokenInTile } = position;
  if (stream.kind === 'tiles') {
    const { recordBytes } = stream.format;
    const first = k.plus(k.plus(k.times(stride(), tile), k.times(tokenInTile, recordBytes)), start());
    return (block) => k.plus(k.times(k.times(frame.argument('height'), block), recordBytes), first);
  }
  if (stream.kind === 'sums') {
    const skipped = k.times(k.scaled(frame.begin(), 1, BLOCK), stride());
    const first = k.minus(k.plus(k.plus(k.times(token, SUM_ROW_BYTES), start()), frame.scratch()), skipped);
    return (block) => k.plus(k.times(stride(), block), first);
  }
  const picked = stream.kind === 'rows' && stream.picked;
  const row = picked ? k.read(at(k.plus(k.times(token, 4), frame.argument('picks'))), 4) : token;
  const first = (): Int => k.plus(k.times(stride(), row), start());
  return stream.kind === 'scalars' ? first : (block) => k.plus(k.times(block, 4 * BLOCK), first());
}

export function mapKernel(sources: readonly Stream[], fn: Elementwise, sinks: readonly Stream[]): Kernel {
  const streams = [...sources, ...sinks];
  return {
    key: `map ${sources.map(streamKey)} → ${fn.key} → ${sinks.map(streamKey)}`,
    names: ['tokens', 'height', 'width', 'picks', ...streams.flatMap((_, i) => streamNames(i))],
    build(k, frame) {
      const { lanes } = k.target;

      /** A last block that is only partly there is masked, and its other lanes are left as zeros in tiles. */
      const mapBlock = (pointer: (stream: number) => Int, count?: Int): void => {
        const results = range(BLOCK / lanes).map((vector) => {
          const mask = count && k.laneMask(vector * lanes, count);
          const place = (stream: number) => at(pointer(stream), vector * k.vectorBytes);
          const values = sources.map(({ kind }, i) => {
            if (kind === 'scalars') return k.broadcast(at(pointer(i)));
            return mask && kind === 'rows' ? k.loadMasked(place(i), mask) : k.load(place(i));
          });
          const result = fn.apply(k, values);
          for (const [i, { kind }] of sinks.entries()) {
            if (kind !== 'rows') continue;
            if (mask) k.storeMasked(place(sources.length + i), result, mask);
            else k.store(place(sources.length + i), result);
          }
          return mask ? k.binary('and', result, mask) : result;
        });
        for (const [i, sink] of sinks.entries()) {
          if (sink.kind === 'tiles') storeRecord(k, sink.format, pointer(sources.length + i), results);
        }
      };

      const [tile, tokenInTile] = [k.int(0), k.int(0)];
      k.loop(
        () => frame.argument('tokens'),
        1,
        (token) => {
          const places = streams.map((stream, i) => locate(k, frame, stream, i, { token, tile, tokenInTile }));
          const block = k.scaled(frame.begin(), 1, BLOCK);
          k.repeatWhileBelow(block, () => {
            const pointer = (stream: number): Int => places[stream](block);
            const count = k.minus(frame.argument('width'), k.times(block, BLOCK));
            k.when(
              count,
              BLOCK,
              () => mapBlock(pointer, count),
              () => mapBlock(pointer),
            );
            k.advance(block, 1);
            return k.scaled(frame.end(), 1, BLOCK);
          });
          k.advance(tokenInTile, 1);
          k.when(k.minus(frame.argument('height'), 1), tokenInTile, () => {
            k.set(tokenInTile, k.int(0));
            k.advance(tile, 1);
          });
        },
      );
    },
  };
}
