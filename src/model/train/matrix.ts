/** Matrices whose sizes and places are known when a kernel is built, and views of them that move no data. */

import type { Int } from '../../compiler/ir.js';
import { Offsets } from '../../cpu/offsets.js';

/** Each is an argument of the kernels: an address from which matrices are found. */
export const REGIONS = ['weights', 'tables', 'gradients', 'kept', 'work', 'bytes', 'scores'] as const;
export type Region = (typeof REGIONS)[number];

/** Value [i][j] is `offset + i·rowBytes + j·columnBytes` into the region. A step of 0 repeats a row or a column. */
export interface Matrix {
  readonly region: Region;
  readonly offset: number;
  readonly rows: number;
  readonly columns: number;
  readonly rowBytes: number;
  readonly columnBytes: number;
  /** A further offset, which a loop of the kernel sets. */
  readonly shift?: () => Int;
}

export const transposed = (m: Matrix): Matrix => ({
  ...m,
  rows: m.columns,
  columns: m.rows,
  rowBytes: m.columnBytes,
  columnBytes: m.rowBytes,
});

export const rowsOf = (m: Matrix, first: number, rows: number): Matrix => ({
  ...m,
  offset: m.offset + first * m.rowBytes,
  rows,
});

export const columnsOf = (m: Matrix, first: number, columns: number): Matrix =>
  transposed(rowsOf(transposed(m), first, columns));

/** Equal runs of rows. */
export const split = (m: Matrix, count: number): Matrix[] =>
  Array.from({ length: count }, (_, i) => rowsOf(m, (i * m.rows) / count, m.rows / count));

/** A single row, as the same in every row. */
export const everyRow = (row: Matrix, rows = 1): Matrix => ({ ...row, rows, rowBytes: 0 });

/** A single row, with its value i all along row i. */
export const everyColumn = (row: Matrix, columns = 1): Matrix => transposed(everyRow(row, columns));

/** The same memory, with rows of another length and nothing between them. */
export const reshape = (m: Matrix, rows: number, columns: number): Matrix => ({
  ...m,
  rows,
  columns,
  rowBytes: 4 * columns,
  columnBytes: 4,
});

/** Weights and their gradients are laid out alike. */
export const gradientOf = (weights: Matrix): Matrix => ({ ...weights, region: 'gradients' });

/** Lays matrices out one after another. */
export class Arena extends Offsets {
  constructor(private readonly region: Region) {
    super();
  }

  matrix(rows: number, columns: number, rowBytes = 4 * columns): Matrix {
    const offset = this.take(rows * rowBytes);
    return { region: this.region, offset, rows, columns, rowBytes, columnBytes: 4 };
  }
}

/** Visits a matrix row by row, with each value's index among the floats of its region. */
export function eachIndex(m: Matrix, visit: (index: number, row: number, column: number) => void): void {
  for (let row = 0; row < m.rows; row++) {
    for (let column = 0; column < m.columns; column++) {
      visit((m.offset + row * m.rowBytes + column * m.columnBytes) / 4, row, column);
    }
  }
}
