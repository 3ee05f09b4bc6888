/** The float32 operations that gates are written in. Each code generator implements them for its own values. */
export interface Arithmetic<T> {
  add(a: T | number, b: T | number): T;
  sub(a: T | number, b: T | number): T;
  mul(a: T | number, b: T | number): T;
  div(a: T | number, b: T | number): T;
  /** a·b + c, rounded once or twice. */
  fma(a: T | number, b: T | number, c: T | number): T;
  /** A NaN in `x` comes through. */
  min(bound: T | number, x: T): T;
  /** A NaN in `x` comes through. */
  max(bound: T | number, x: T): T;
  abs(x: T): T;
  /** a < b ? then : otherwise */
  ifLess(a: T | number, b: T | number, then: T | number, otherwise: T | number): T;
  /** To the nearest whole number, for |x| < 2²². */
  round(x: T): T;
  /** 2ⁿ for whole n from −126 to 127, and 0 for −127. */
  powerOfTwo(n: T): T;
}
