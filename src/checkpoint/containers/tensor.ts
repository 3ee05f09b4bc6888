import type { ByteSource, Extent } from '../sources/files.js';

/** A tensor's entry in a header. Its extent is known to lie inside its file. */
export interface TensorEntry extends Extent {
  readonly name: string;
  /** As its format spells it, in upper case. It may be one that we cannot run. */
  readonly dtype: string;
  /** Outermost first. */
  readonly shape: readonly number[];
  readonly source: ByteSource;
}

/** An empty tensor comes before one that starts at the same place. */
export const inFileOrder = (tensors: readonly TensorEntry[]): TensorEntry[] =>
  tensors.toSorted((a, b) => a.start - b.start || a.end - b.end);

export const elementCount = (shape: readonly number[]): number => shape.reduce((product, size) => product * size, 1);
