/**
 * Causal attention for the query heads that share one key-value head. A tile has a row for each of a few tokens ×
 * heads, and meets the cache a chunk at a time. As in a product, one value is broadcast at a
 * time, and chunks start at fixed positions. So a token has the same bits in a prompt as when it comes alone.
 */

import { at, type Builder, bits, range } from '../../compiler/builder.js';
import type { Capabilities, Int, Vector } from '../../compiler/ir.js';
import { eachInTask, type Frame, type Kernel, LINE_BYTES } from '../../cpu/kernels/kernel.js';
import { eachPiece, remainder, rowAt } from '../../cpu/kernels/rows.js';
import { decay } from '../../math/functions.js';
import {
  CHUNK_POSITIONS,
  chunkCount,
  clearSums,
  LOWEST_SCORE,
  mergeSums,
  SUMS_NAMES,
  storeMean,
  sumsLayout,
} from './attention-sums.js';
import { type CacheFormat, narrowRow, PAGE_POSITIONS, positionOf, type Slot, slotAt, slotOf } from './cache.js';

/** `rows` points to the first query of token 0. Each query is replaced by its result. */
const NAMES = ['stride', 'tokens', ...SUMS_NAMES] as const;
type AttentionFrame = Frame<(typeof NAMES)[number]>;

export interface AttentionTile extends CacheFormat {
  readonly heads: number;
  readonly tokens: number;
  /** A lone token finds the cache in main memory, and waits for that more than for arithmetic. */
  readonly prefetches: boolean;
}

/** A lone token's chunks can be shared out in this many equal parts. */
export const CONTEXT_PARTS = 32;
const BEST_ROWS = 6;
const MOST_ROWS = 8;

/** The tile for a batch of this many tokens. Its heads divide the `group` that shares a key-value head. */
export function attentionTile(format: CacheFormat, group: number, tokens: number): AttentionTile {
  const heads = range(MOST_ROWS + 1).findLast((count) => group % count === 0) as number;
  const prefetches = tokens === 1;
  return { ...format, heads, tokens: prefetches ? 1 : Math.max(1, Math.floor(BEST_ROWS / heads)), prefetches };
}

/** How many vectors wide a tile can be, with a register for each sum, one for each operand, and two to spare. */
const tileVectors = ({ vectorRegisters }: Capabilities, rows: number): number =>
  [4, 2].find((vectors) => (rows + 1) * vectors + 2 <= vectorRegisters) ?? 1;

class AttentionWriter {
  private readonly slot: Slot;
  /** Whether queries and weights are rounded to bfloat16 too, and multiplied in pairs. Otherwise the cache is widened. */
  private readonly inPairs: boolean;
  /** The bytes of a query, or of weights, that one word of the cache is multiplied by. */
  private readonly factorBytes: number;
  private readonly rows: number;
  private readonly vectors: number;
  /** The positions that are scored at once. */
  private readonly width: number;
  /** Offsets into a row's part of the scratch. `merged` has the sums of earlier chunks, and `sums` those of this one. */
  private readonly field: Record<'query' | 'merged' | 'sums' | 'peak' | 'total' | 'scores', number>;
  private readonly rowBytes: number;

  constructor(
    private readonly k: Builder,
    private readonly frame: AttentionFrame,
    private readonly tile: AttentionTile,
  ) {
    this.slot = slotOf(k.target, tile);
    this.inPairs = tile.type === 'bf16' && k.target.dotBf16;
    this.factorBytes = this.inPairs ? 4 : 4 * this.slot.perWord;
    this.rows = tile.heads * tile.tokens;
    this.vectors = tileVectors(k.target, this.rows);
    this.width = this.vectors * k.target.lanes;
    const { peak, total, bytes } = sumsLayout(k.target, tile.headSize);
    const [merged, sums, scores] = range(3).map((n) => this.slot.valueRowBytes + n * bytes);
    this.field = { query: 0, merged, sums, peak: sums + peak, total: sums + total, scores };
    this.rowBytes = scores + 4 * (CHUNK_POSITIONS + 2 * this.width);
  }

  /** For the task's tokens, from start to end. */
  writeWhole(): void {
    const { k, frame, tile, field } = this;
    eachInTask(k, frame, tile.tokens, (first) => {
      this.eachRow(first, (row, token, head) => this.start(row, this.headAt(token, head)));
      k.loop(this.seenBy(first), CHUNK_POSITIONS, (chunk) => {
        this.sumChunk(first, chunk);
        this.eachRow(first, (row) => mergeSums(k, tile.headSize, k.plus(row, field.merged), k.plus(row, field.sums)));
      });
      this.eachRow(first, (row, token, head) =>
        storeMean(k, tile.headSize, k.plus(row, field.merged), this.headAt(token, head)),
      );
    });
  }

  /** For one token and the task's parts of its context, as far as the sums of each chunk. */
  writeParts(): void {
    const { k, frame, field } = this;
    const first = k.int(0);
    const chunkAt = (part: Int): Int => k.scaled(k.times(chunkCount(k, frame), part), 1, CONTEXT_PARTS);
    const index = chunkAt(frame.begin());
    const bytes = field.scores - field.sums;
    const keep = (row: Int, _: Int, head: Int): void => {
      const to = k.plus(rowAt(k, frame.argument('sums'), frame.argument('sumsStride'), head), k.times(index, bytes));
      for (let offset = 0; offset < bytes; offset += k.vectorBytes) {
        k.store(at(to, offset), k.load(at(row, field.sums + offset)));
      }
    };
    k.when(index, chunkAt(frame.end()), () => {
      this.eachRow(first, (row, token, head) => this.start(row, this.headAt(token, head)));
      k.repeatWhileBelow(index, () => {
        this.sumChunk(first, k.times(index, CHUNK_POSITIONS));
        this.eachRow(first, keep);
        k.advance(index, 1);
        return chunkAt(frame.end());
      });
    });
  }

  /** The positions that a tile's last token sees. */
  private seenBy(first: Int): Int {
    const { k, frame, tile } = this;
    return k.plus(positionOf(k, frame, this.tokenAt(k.plus(first, tile.tokens - 1))), 1);
  }

  private sumChunk(first: Int, chunk: Int): void {
    const { k, frame } = this;
    const length = k.least(k.minus(this.seenBy(first), chunk), k.int(CHUNK_POSITIONS));
    this.score(chunk, length);
    this.eachRow(first, (row, token) => {
      const upTo = k.plus(positionOf(k, frame, token), 1);
      this.hide(row, k.least(k.minus(upTo, k.least(upTo, chunk)), length), length);
      this.findPeak(row, length);
    });
    // Apart, so that the long chain of results that ends each row's search overlaps the next row's.
    this.eachRow(first, (row) => this.weigh(row, length));
    this.gather(chunk, length);
  }

  /** A tile's spare rows repeat the last token. */
  private tokenAt(index: Int): Int {
    return this.k.least(this.k.minus(this.frame.argument('tokens'), 1), index);
  }

  private headAt(token: Int, head: Int): Int {
    const { k, frame, tile } = this;
    return k.plus(rowAt(k, frame.argument('rows'), frame.argument('stride'), token), k.times(head, 4 * tile.headSize));
  }

  private eachRow(first: Int, body: (row: Int, token: Int, head: Int) => void): void {
    const { k, tile } = this;
    const row = this.frame.scratch();
    k.loop(tile.tokens, 1, (index) =>
      k.loop(tile.heads, 1, (head) => {
        body(row, this.tokenAt(k.plus(first, index)), head);
        k.advance(row, this.rowBytes);
      }),
    );
  }

  private start(row: Int, query: Int): void {
    const { k, field } = this;
    const { headSize } = this.tile;
    if (this.inPairs) narrowRow(k, query, row, headSize, headSize ** -0.5);
    else eachPiece(k, headSize, ({ load, store }) => store(row, k.mul(load(query), headSize ** -0.5)));
    clearSums(k, headSize, k.plus(row, field.merged));
  }

  /** Adds the words at these offsets from `from`, times each row's factor, to that row's sums. */
  private accumulate(sums: Vector[][], from: Int, offsets: readonly number[], factors: Int, field: number): void {
    const { k } = this;
    const halves = [(word: Vector) => k.shift('shiftLeft', word, 16), (word: Vector) => k.mask(word, 0xffff0000)];
    for (const [half, widen] of (this.factorBytes === 8 ? halves : [(word: Vector) => word]).entries()) {
      const operands = offsets.map((bytes) => widen(k.load(at(from, bytes))));
      k.fenced(() => {
        for (const [row, totals] of sums.entries()) {
          const factor = k.broadcast(at(factors, row * this.rowBytes + field + 4 * half));
          for (const [n, total] of totals.entries()) {
            k.set(total, k.accumulate(this.inPairs ? 'dotBf16' : 'fma', total, operands[n], factor));
          }
        }
      });
    }
    k.advance(factors, this.factorBytes);
  }

  private storeSums(sums: Vector[][], to: Int, offset: number): void {
    const { k, rowBytes } = this;
    for (const [row, totals] of sums.entries()) {
      for (const [n, total] of totals.entries()) k.store(at(to, row * rowBytes + offset + n * k.vectorBytes), total);
    }
  }

  private score(chunk: Int, length: Int): void {
    const { k, frame, field } = this;
    const { keyWords, valuesOffset } = this.slot;
    const offsets = range(this.vectors).map((n) => n * keyWords * k.vectorBytes);
    k.loop(length, this.width, (index) => {
      const keysIn = (page: number): Int => {
        const slot = slotAt(k, frame, k.plus(k.plus(chunk, index), page * PAGE_POSITIONS));
        return k.plus(k.times(remainder(k, index, PAGE_POSITIONS), 4 * keyWords), slot);
      };
      const keys = keysIn(0);
      const ahead = this.tile.prefetches ? [k.plus(keys, valuesOffset), keysIn(1)] : [];
      const sums = range(this.rows).map(() => offsets.map(() => k.vector(0)));
      const query = frame.scratch();
      const end = k.plus(query, keyWords * this.factorBytes);
      k.repeatWhileBelow(query, () => {
        for (const pointer of ahead) {
          for (let line = 0; line < 4 * this.width; line += LINE_BYTES) k.prefetch(at(pointer, line), 2);
          k.advance(pointer, 4 * this.width);
        }
        this.accumulate(sums, keys, offsets, query, field.query);
        k.advance(keys, k.vectorBytes);
        return end;
      });
      this.storeSums(sums, k.plus(k.times(index, 4), frame.scratch()), field.scores);
    });
  }

  /** Overwrites the scores of later tokens, and those of positions that are not yet filled. */
  private hide(row: Int, visible: Int, length: Int): void {
    const { k } = this;
    const hidden = k.vector(-Infinity);
    const end = k.plus(length, this.width);
    k.repeatWhileBelow(visible, () => {
      k.store(at(k.plus(k.times(visible, 4), row), this.field.scores), hidden);
      k.advance(visible, k.target.lanes);
      return end;
    });
  }

  private eachRun(row: Int, length: Int, body: (scores: Vector[], index: Int) => void): void {
    const { k, field } = this;
    k.loop(length, this.width, (index) => {
      const start = k.plus(k.times(index, 4), row);
      body(
        range(this.vectors).map((n) => k.load(at(start, field.scores + n * k.vectorBytes))),
        index,
      );
    });
  }

  private findPeak(row: Int, length: Int): void {
    const { k, field } = this;
    const peaks = range(this.vectors).map(() => k.vector(LOWEST_SCORE));
    this.eachRun(row, length, (scores) => {
      for (const [n, highest] of peaks.entries()) k.set(highest, k.max(highest, scores[n]));
    });
    k.store(at(row, field.peak), k.reduce('max', peaks));
  }

  /** Turns a row's scores into exp(score − peak). */
  private weigh(row: Int, length: Int): void {
    const { k, field, inPairs } = this;
    const peak = k.load(at(row, field.peak));
    const total = k.vector(0);
    const bytes = inPairs ? 2 : 4;
    // Rounded half up. A NaN may be lost here, but not from the total.
    const narrow = (x: Vector): Vector =>
      k.unary('narrowShorts', k.shift('shiftRight', k.binary('addInt', x, bits(0x8000)), 16));
    this.eachRun(row, length, (scores, index) => {
      const to = k.plus(k.times(index, bytes), row);
      for (const [n, weight] of k.inLockstep(scores, (score) => decay<Vector>(k, k.sub(peak, score))).entries()) {
        k.set(total, k.add(total, weight));
        const size = bytes * k.target.lanes;
        k.store(at(to, field.scores + n * size), inPairs ? narrow(weight) : weight, size);
      }
    });
    k.store(at(row, field.total), total);
  }

  /** Sums the chunk's weighted values. */
  private gather(chunk: Int, length: Int): void {
    const { k, frame, field } = this;
    const { perWord, valuesOffset, valueRowBytes } = this.slot;
    for (let column = 0; column < valueRowBytes; column += 4 * this.width) {
      const count = Math.min(this.vectors, (valueRowBytes - column) / k.vectorBytes);
      const columns = range(count).map((n) => column + n * k.vectorBytes);
      const weights = frame.scratch();
      const sums = range(this.rows).map(() => columns.map(() => k.vector(0)));
      k.loop(length, PAGE_POSITIONS, (index) => {
        const values = k.plus(slotAt(k, frame, k.plus(chunk, index)), valuesOffset);
        const positions = k.least(k.minus(length, index), k.int(PAGE_POSITIONS));
        const end = k.plus(k.times(positions, this.factorBytes / perWord), weights);
        k.repeatWhileBelow(weights, () => {
          this.accumulate(sums, values, columns, weights, field.scores);
          k.advance(values, valueRowBytes);
          return end;
        });
      });
      this.storeSums(sums, frame.scratch(), field.sums + column);
    }
  }
}

/**
 * A task is a range of tokens, in whole tiles. Their keys and values are in the cache already.
 * `inParts`, it is a range of the parts of one token's context, and `mergeKernel` does the rest.
 */
export function attentionKernel(tile: AttentionTile, inParts = false): Kernel<(typeof NAMES)[number]> {
  const { headSize, type, tokens, heads, prefetches } = tile;
  return {
    key: `attention ${headSize} in ${type}, ${tokens} × ${heads}${prefetches ? ' prefetching' : ''}${inParts ? ' in parts' : ''}`,
    names: NAMES,
    build: (k, frame) => new AttentionWriter(k, frame, tile)[inParts ? 'writeParts' : 'writeWhole'](),
  };
}
