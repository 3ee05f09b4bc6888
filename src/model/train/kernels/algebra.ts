/**
 * The few operations that training is written in. Activations have a row for each feature and a column for each token,
 * so a token keeps to one lane: norms and softmaxes sum down the rows, and nothing is summed across a vector.
 */

import { at, type Builder, range } from '../../../compiler/builder.js';
import type { Address, Int, Vector } from '../../../compiler/ir.js';
import { LINE_BYTES } from '../../../cpu/kernels/kernel.js';
import { transposeLanes } from '../../../cpu/kernels/transpose.js';
import { type Matrix, type Region, reshape, rowsOf, transposed } from '../matrix.js';

/** About as many registers as one vector needs on its way through a gate's gradient. */
const REGISTERS_PER_CHAIN = 12;
/** Fewer rounds of the inner loop make its end easier to predict. */
const UNROLLED_STEPS = 4;
/** Eight rows divide most sizes, and more gain nothing. */
const TALLEST_TILE = 8;

/** The tile that does the most products for each load, with its sums, one row of `b` and one factor in registers. */
function tileFor(registers: number, vectorsInRow: number): { vectors: number; height: number } {
  const productsPerLoad = ({ vectors, height }: ReturnType<typeof tileFor>): number => 1 / (1 / vectors + 1 / height);
  return [1, 2, 3, 4]
    .filter((vectors) => vectorsInRow % vectors === 0)
    .map((vectors) => ({ vectors, height: Math.min(TALLEST_TILE, Math.floor((registers - vectors - 1) / vectors)) }))
    .reduce((best, tile) => (productsPerLoad(tile) > productsPerLoad(best) ? tile : best));
}

/** Results have whole vectors in each row, and set the sizes of an operation. */
export class Algebra {
  constructor(
    readonly k: Builder,
    private readonly base: (region: Region) => Int,
    /** Room for the largest matrix that a product must transpose. */
    private readonly spare: Matrix,
  ) {}

  /** A new variable that points to the matrix, or to one of its rows and columns. */
  pointer(m: Matrix, row?: Int, column?: Int): Int {
    const { k } = this;
    let pointer = k.plus(this.base(m.region), m.offset);
    if (m.shift) pointer = k.plus(pointer, m.shift());
    if (row && m.rowBytes) pointer = k.plus(pointer, k.times(row, m.rowBytes));
    if (column && m.columnBytes) pointer = k.plus(pointer, k.times(column, m.columnBytes));
    return pointer;
  }

  /** A loop over equal runs of rows. `band` gives a matrix's run for this round, of a matrix that is not a run already. */
  eachBand(count: number, body: (band: (m: Matrix) => Matrix) => void): void {
    const { k } = this;
    k.loop(count, 1, (index) =>
      body((m) => ({ ...m, rows: m.rows / count, shift: () => k.times(index, (m.rows / count) * m.rowBytes) })),
    );
  }

  /** to = a·b + addend. Values of `a` are broadcast, so it may be any view. A `b` that is a transposed view is copied first. */
  multiply(to: Matrix, a: Matrix, b: Matrix, addend?: Matrix): void {
    const { k } = this;
    const rows = b.columnBytes === 4 ? b : this.transpose(reshape(this.spare, b.rows, b.columns), transposed(b));
    const { vectors, height } = tileFor(k.target.vectorRegisters, to.columns / k.target.lanes);
    const tiles = Math.ceil(to.rows / height);
    const short = Math.floor(to.rows / tiles);
    const tallRows = (to.rows % tiles) * (short + 1);
    const runs = [
      { first: 0, count: tallRows, step: short + 1 },
      { first: tallRows, count: to.rows - tallRows, step: short },
    ];
    k.loop(to.columns, vectors * k.target.lanes, (column) => {
      for (const { first, count, step } of runs.filter(({ count }) => count > 0)) {
        k.loop(count, step, (row) => {
          const tile = (m: Matrix): Int => this.pointer(rowsOf(m, first, step), row, column);
          const eachVector = (m: Matrix, body: (place: Address, i: number, n: number) => void): void => {
            const pointer = tile(m);
            for (const i of range(step)) {
              for (const n of range(vectors)) body(at(pointer, i * m.rowBytes + n * k.vectorBytes), i, n);
            }
          };
          // Gradients and kept activations come from the last cache, which takes about as long as the sums do.
          if (k.target.prefetch && to.region !== 'work') {
            eachVector(to, (place, _, n) => (n * k.vectorBytes) % LINE_BYTES === 0 && k.prefetch(place, 1));
          }
          const sums = this.sumTile(rowsOf(a, first, step), row, rows, column, vectors);
          if (addend) eachVector(addend, (place, i, n) => k.set(sums[i][n], k.add(sums[i][n], k.load(place))));
          eachVector(to, (place, i, n) => k.store(place, sums[i][n]));
        });
      }
    });
  }

  private sumTile(a: Matrix, row: Int, b: Matrix, column: Int, vectors: number): Vector[][] {
    const { k } = this;
    const [factors, values] = [this.pointer(a, row), this.pointer(b, undefined, column)];
    const end = k.plus(values, b.rows * b.rowBytes);
    const steps = b.rows % UNROLLED_STEPS === 0 ? UNROLLED_STEPS : 1;
    const sums = range(a.rows).map(() => range(vectors).map(() => k.vector(0)));
    k.repeatWhileBelow(values, () => {
      for (const step of range(steps)) {
        k.fenced(() => {
          const loaded = range(vectors).map((n) => k.load(at(values, step * b.rowBytes + n * k.vectorBytes)));
          for (const [i, rowSums] of sums.entries()) {
            const factor = k.broadcast(at(factors, i * a.rowBytes + step * a.columnBytes));
            for (const [n, sum] of rowSums.entries()) k.set(sum, k.fma(loaded[n], factor, sum));
          }
        });
      }
      k.advance(factors, steps * a.columnBytes);
      k.advance(values, steps * b.rowBytes);
      return end;
    });
    return sums;
  }

  transpose(to: Matrix, from: Matrix): Matrix {
    const { k } = this;
    const { lanes } = k.target;
    k.loop(from.rows, lanes, (row) =>
      k.loop(from.columns, lanes, (column) => {
        const [source, target] = [this.pointer(from, row, column), this.pointer(to, column, row)];
        const results = transposeLanes(k, (i) => k.load(at(source, i * from.rowBytes)));
        for (const [i, result] of results.entries()) k.store(at(target, i * to.rowBytes), result);
      }),
    );
    return to;
  }

  /** Element-wise, and in place if wished. `fn` gets a value of each source, and gives one for each result. */
  map(results: readonly Matrix[], sources: readonly Matrix[], fn: (...values: Vector[]) => Vector[]): void {
    const { k } = this;
    const [{ rows, columns }] = results;
    const chains = range(this.chains);
    const all = [...sources, ...results];
    const pointers = all.map((m) => this.pointer(m));
    const step = chains.length * k.target.lanes;
    k.loop(rows, 1, () => {
      k.loop(columns, step, () => {
        const mapped = k.inLockstep(chains, (n) => fn(...sources.map((m, i) => this.load(m, pointers[i], n))));
        for (const [n, values] of mapped.entries()) {
          for (const [i, value] of values.entries())
            k.store(at(pointers[sources.length + i], n * k.vectorBytes), value);
        }
        for (const [i, m] of all.entries()) this.move(pointers[i], step * m.columnBytes);
      });
      for (const [i, m] of all.entries()) this.move(pointers[i], m.rowBytes - columns * m.columnBytes);
    });
  }

  /** Combines the rows of the first source, with the others beside it, into the one row of `to`. */
  fold(
    to: Matrix,
    sources: readonly Matrix[],
    start: number,
    add: (total: Vector, ...values: Vector[]) => Vector,
    finish = (total: Vector): Vector => total,
  ): void {
    const { k } = this;
    const chains = range(Math.max(2, this.chains));
    k.loop(to.columns, chains.length * k.target.lanes, (column) => {
      const pointers = sources.map((m) => this.pointer(m, undefined, column));
      const totals = chains.map(() => k.vector(start));
      k.loop(sources[0].rows, 1, () => {
        for (const [n, total] of totals.entries()) {
          k.set(total, add(total, ...sources.map((m, i) => this.load(m, pointers[i], n))));
        }
        for (const [i, m] of sources.entries()) this.move(pointers[i], m.rowBytes);
      });
      const target = this.pointer(to, undefined, column);
      for (const [n, total] of totals.entries()) k.store(at(target, n * k.vectorBytes), finish(total));
    });
  }

  /** How many vectors go through a function side by side. */
  private get chains(): number {
    return Math.floor(this.k.target.vectorRegisters / REGISTERS_PER_CHAIN);
  }

  private load(m: Matrix, pointer: Int, vector: number): Vector {
    return m.columnBytes ? this.k.load(at(pointer, vector * this.k.vectorBytes)) : this.k.broadcast(at(pointer));
  }

  private move(pointer: Int, bytes: number): void {
    if (bytes) this.k.set(pointer, this.k.scalar(bytes > 0 ? 'plus' : 'minus', pointer, Math.abs(bytes)));
  }
}
