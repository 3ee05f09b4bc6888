/** Walking a row of floats whose width need not be a whole number of vectors. */

import { at, type Builder } from '../../compiler/builder.js';
import type { Address, Int, Vector } from '../../compiler/ir.js';

/** One vector's worth of a row. The last may be cut short by a mask, and then reads zeros past the row's end. */
export interface Piece {
  readonly mask?: Vector;
  load(row: Int, offset?: number): Vector;
  store(row: Int, value: Vector, offset?: number): void;
}

function piece(k: Builder, place: (row: Int, offset: number) => Address, mask?: Vector): Piece {
  return {
    mask,
    load: (row, offset = 0) => (mask ? k.loadMasked(place(row, offset), mask) : k.load(place(row, offset))),
    store: (row, value, offset = 0) =>
      mask ? k.storeMasked(place(row, offset), value, mask) : k.store(place(row, offset), value),
  };
}

/** A width that is known when the kernel is built is unrolled. */
export function eachPiece(k: Builder, width: Int | number, body: (piece: Piece) => void): void {
  const { lanes } = k.target;
  if (typeof width === 'number') {
    for (let column = 0; column < width; column += lanes) {
      const mask = column + lanes > width ? k.laneMask(column, k.int(width)) : undefined;
      body(piece(k, (row, offset) => at(row, 4 * column + offset), mask));
    }
    return;
  }
  const bytes = k.int(0);
  const place = (row: Int, offset: number): Address => at(k.plus(row, bytes), offset);
  const wholeBytes = k.times(k.scaled(width, 1, lanes), k.vectorBytes);
  k.when(bytes, wholeBytes, () =>
    k.repeatWhileBelow(bytes, () => {
      body(piece(k, place));
      k.advance(bytes, k.vectorBytes);
      return wholeBytes;
    }),
  );
  k.when(bytes, k.times(width, 4), () => body(piece(k, place, k.laneMask(0, k.minus(width, k.scaled(bytes, 1, 4))))));
}

export const rowAt = (k: Builder, start: Int, stride: Int, row: Int): Int => k.plus(k.times(stride, row), start);

/** `value` modulo a power of two. */
export const remainder = (k: Builder, value: Int, divisor: number): Int =>
  k.minus(value, k.times(k.scaled(value, 1, divisor), divisor));
