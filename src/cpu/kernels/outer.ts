/**
 * Sums along the tokens, which give the gradients of weights and biases. Both operands are held as columns, so the
 * values of one are broadcast and those of the other are vectors, with nothing to transpose.
 */

import { at, type Builder, range } from '../../compiler/builder.js';
import type { Int, Vector } from '../../compiler/ir.js';
import { BLOCK, PANEL_VECTORS } from '../layout.js';
import { eachInTask, type Frame, type Kernel, LINE_BYTES } from './kernel.js';
import { panelWidth } from './panel.js';
import { SUM_ROW_BYTES } from './tile.js';

/** Unused, after each block. With 2ⁿ tokens, a token's blocks would otherwise all fall in one set of the cache. */
export const COLUMN_GAP_BYTES = LINE_BYTES;

const lastToken = (k: Builder, frame: Frame<'stride'>, first: Int): Int =>
  k.plus(k.minus(frame.argument('stride'), COLUMN_GAP_BYTES), first);

export interface Summing {
  /** Whether the operands hold two bfloat16 tokens in each word. */
  readonly paired: boolean;
  /** Whether to add to the target, or to replace it. */
  readonly accumulate: boolean;
}

/** target[row][column] = Σ rows[token][row] · columns[token][column] */
export interface Outer extends Summing {
  /** Panels of columns, `targetStride` bytes for each, as packed weights are. Otherwise rows that far apart. */
  readonly packed: boolean;
  /** What the task's range is of. */
  readonly task: Axis;
}

type Axis = 'rows' | 'columns';

const NAMES = ['rows', 'rowsCount', 'columns', 'columnsCount', 'stride', 'target', 'targetStride'] as const;
type OuterFrame = Frame<(typeof NAMES)[number]>;

/** A block's rows as tiles of at most two heights, as tall as fit beside the operands. */
function tileRuns(k: Builder): { height: number; end: number }[] {
  const tiles = Math.ceil(BLOCK / Math.floor((k.target.vectorRegisters - PANEL_VECTORS - 1) / PANEL_VECTORS));
  const [height, taller] = [Math.floor(BLOCK / tiles), BLOCK % tiles];
  return [...(taller ? [{ height: height + 1, end: taller * (height + 1) }] : []), { height, end: BLOCK }];
}

const blockAt = (k: Builder, frame: OuterFrame, axis: Axis, block: Int): Int =>
  k.plus(k.times(k.scaled(block, 1, BLOCK), frame.argument('stride')), frame.argument(axis));

function targetAt(k: Builder, frame: OuterFrame, { packed }: Outer, row: Int, column: Int): Int {
  const [far, near] = packed ? [column, k.times(row, 4 * panelWidth(k))] : [row, k.times(column, 4)];
  return k.plus(k.plus(k.times(frame.argument('targetStride'), far), near), frame.argument('target'));
}

function storeTile(k: Builder, frame: OuterFrame, outer: Outer, row: Int, column: Int, totals: Vector[][]): void {
  const target = targetAt(k, frame, outer, row, column);
  const storeRows = (masks?: Vector[]): void => {
    for (const [i, sums] of totals.entries()) {
      const storeRow = (): void => {
        for (const [vector, sum] of sums.entries()) {
          const [place, mask] = [at(target, vector * k.vectorBytes), masks?.[vector]];
          const value = outer.accumulate ? k.add(mask ? k.loadMasked(place, mask) : k.load(place), sum) : sum;
          if (mask) k.storeMasked(place, value, mask);
          else k.store(place, value);
        }
      };
      if (outer.packed) storeRow();
      else k.when(k.plus(row, i), frame.argument('rowsCount'), storeRow);
      k.advance(target, outer.packed ? 4 * panelWidth(k) : frame.argument('targetStride'));
    }
  };
  // Panels are padded to whole blocks. Rows end where they end.
  if (outer.packed) {
    storeRows();
    return;
  }
  const left = k.minus(frame.argument('columnsCount'), k.least(frame.argument('columnsCount'), column));
  const masked = (): void => storeRows(range(PANEL_VECTORS).map((vector) => k.laneMask(vector * k.target.lanes, left)));
  k.when(left, panelWidth(k), masked, storeRows);
}

/** Asks for the same tile's place in the next block, so that memory works while the sums are made. */
function prefetchTarget(k: Builder, frame: OuterFrame, outer: Outer, row: Int, column: Int, height: number): void {
  const rowBytes = 4 * panelWidth(k);
  const next = k.plus(targetAt(k, frame, outer, row, column), BLOCK * (outer.packed ? rowBytes : 4));
  for (let i = 0; i < height; i++) {
    for (let line = 0; line < rowBytes; line += LINE_BYTES) k.prefetch(at(next, line), 2);
    k.advance(next, outer.packed ? rowBytes : frame.argument('targetStride'));
  }
}

/** Makes 32 × 32 results. Meanwhile it fetches the operand's next block, which starts at `ahead`. */
function sumBlock(k: Builder, frame: OuterFrame, outer: Outer, rows: Int, columns: Int, ahead: Int): void {
  const runs = tileRuns(k);
  const passes = (BLOCK / panelWidth(k)) * Math.ceil(BLOCK / runs[0].height);
  k.loop(BLOCK, panelWidth(k), (column) => {
    const row = k.int(0);
    for (const { height, end } of runs) {
      k.repeatWhileBelow(row, () => {
        if (k.target.prefetch) prefetchTarget(k, frame, outer, k.plus(rows, row), k.plus(columns, column), height);
        const scalars = k.plus(blockAt(k, frame, 'rows', rows), k.times(row, 4));
        const vectors = k.plus(blockAt(k, frame, 'columns', columns), k.times(column, 4));
        const last = lastToken(k, frame, vectors);
        const totals = range(height).map(() => range(PANEL_VECTORS).map(() => k.vector(0)));
        k.repeatWhileBelow(vectors, () => {
          k.prefetch(at(ahead), 2);
          if (k.target.prefetch) k.advance(ahead, Math.ceil(SUM_ROW_BYTES / passes));
          const values = range(PANEL_VECTORS).map((vector) => k.load(at(vectors, vector * k.vectorBytes)));
          k.fenced(() => {
            for (const [i, sums] of totals.entries()) {
              const x = k.broadcast(at(scalars, 4 * i));
              for (const [n, sum] of sums.entries()) {
                k.set(sum, k.accumulate(outer.paired ? 'dotBf16' : 'fma', sum, values[n], x));
              }
            }
          });
          k.advance(scalars, SUM_ROW_BYTES);
          k.advance(vectors, SUM_ROW_BYTES);
          return last;
        });
        storeTile(k, frame, outer, k.plus(rows, row), k.plus(columns, column), totals);
        k.advance(row, height);
        return end;
      });
    }
  });
}

export function outerKernel(outer: Outer): Kernel<(typeof NAMES)[number]> {
  const { packed, task, paired, accumulate } = outer;
  return {
    key: `outer ${paired ? 'bf16' : 'f32'} by ${task}, ${accumulate ? 'added to' : 'into'} ${packed ? 'panels' : 'rows'}`,
    names: NAMES,
    build(k, frame) {
      const each = (axis: Axis, body: (block: Int) => void): void =>
        axis === task ? eachInTask(k, frame, BLOCK, body) : k.loop(() => frame.argument(`${axis}Count`), BLOCK, body);
      // The inner loop goes the way that the target lies in memory.
      const [across, along]: Axis[] = packed ? ['columns', 'rows'] : ['rows', 'columns'];
      each(across, (slow) =>
        each(along, (fast) => {
          const ahead = blockAt(k, frame, along, k.plus(fast, BLOCK));
          if (along === task) {
            k.when(k.minus(frame.end(), BLOCK + 1), fast, () =>
              k.set(ahead, blockAt(k, frame, across, k.plus(slow, BLOCK))),
            );
          }
          sumBlock(k, frame, outer, packed ? fast : slow, packed ? slow : fast, ahead);
        }),
      );
    },
  };
}

/** target[column] = Σ columns[token][column], for the task's columns. */
export function columnSumKernel({ paired, accumulate }: Summing): Kernel<'columns' | 'count' | 'stride' | 'target'> {
  return {
    key: `column sums ${paired ? 'bf16' : 'f32'}${accumulate ? ' added' : ''}`,
    names: ['columns', 'count', 'stride', 'target'],
    build(k, frame) {
      eachInTask(k, frame, BLOCK, (block) => {
        const token = k.plus(k.times(k.scaled(block, 1, BLOCK), frame.argument('stride')), frame.argument('columns'));
        const last = lastToken(k, frame, token);
        const sums = range(BLOCK / k.target.lanes).map(() => k.vector(0));
        k.repeatWhileBelow(token, () => {
          for (const [vector, sum] of sums.entries()) {
            const word = k.load(at(token, vector * k.vectorBytes));
            k.set(sum, k.add(sum, paired ? k.add(k.mask(word, 0xffff0000), k.shift('shiftLeft', word, 16)) : word));
          }
          k.advance(token, SUM_ROW_BYTES);
          return last;
        });
        const [target, left] = [
          k.plus(k.times(block, 4), frame.argument('target')),
          k.minus(frame.argument('count'), block),
        ];
        for (const [vector, sum] of sums.entries()) {
          const [place, mask] = [at(target, vector * k.vectorBytes), k.laneMask(vector * k.target.lanes, left)];
          k.storeMasked(place, accumulate ? k.add(k.loadMasked(place, mask), sum) : sum, mask);
        }
      });
    },
  };
}
