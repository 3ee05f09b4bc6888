/** Plain descriptions of weights: what checkpoints and arguments become, and what back ends are built from. */

import type { Gate } from '../math/gates.js';
import type { Routing } from '../math/routing.js';
import type { Origin } from './origin.js';
import type { TypeName } from './types.js';

/** A matrix as [outputs, inputs], read a band of rows at a time so that it is never held twice. */
export interface StoredMatrix {
  readonly type: TypeName;
  readonly rows: number;
  readonly columns: number;
  /**
   * Fills `into`, which has `count * rowBytes(type, columns)` bytes and starts at a multiple of 4.
   * Bands are asked for in order, one at a time.
   */
  read(firstRow: number, count: number, into: Uint8Array): Promise<void> | void;
  /** Where floats are stored as [inputs, outputs], that matrix, which is far quicker to read. */
  readonly transposeOf?: StoredMatrix;
  /** A quick way to float32 rows in 16 bits, as `narrow` gives them. It gives up, with false, unless all are finite. */
  readNarrowed?(type: 'f16' | 'bf16', firstRow: number, count: number, into: Uint8Array): Promise<boolean>;
}

export interface StoredLinear {
  readonly weight: StoredMatrix;
  readonly bias?: Float32Array;
}

/** The projections of one block. A plain variant has no gate. */
export interface Projections<T> {
  readonly gate?: T;
  readonly up: T;
  readonly down: T;
}

export type Part = keyof Projections<unknown>;
export type StoredProjections = Projections<StoredLinear>;

export const partsOf = <T>({ gate, up, down }: Projections<T>): [Part, T][] => [
  ...(gate ? [['gate', gate] as [Part, T]] : []),
  ['up', up],
  ['down', down],
];

export function mapProjections<T, R>({ gate, up, down }: Projections<T>, fn: (of: T, part: Part) => R): Projections<R> {
  return { gate: gate && fn(gate, 'gate'), up: fn(up, 'up'), down: fn(down, 'down') };
}

/** All there is to a dense layer but its weights. */
export interface DenseSettings {
  readonly activation: Gate;
  /** x + FFN(x). */
  readonly residual?: boolean;
  /** Each output token is scaled to unit L2 norm. */
  readonly normalize?: boolean;
  readonly origin?: Origin;
}

export interface StoredDense extends StoredProjections, DenseSettings {
  readonly kind: 'dense';
}

export interface StoredMixture {
  readonly kind: 'moe';
  readonly activation: Gate;
  readonly experts: readonly StoredProjections[];
  readonly router: StoredLinear;
  readonly routing: Routing;
  /** Runs on every token. */
  readonly shared?: StoredProjections;
  /** One row: the sigmoid of its result multiplies the shared expert's output. */
  readonly sharedGate?: StoredLinear;
}

export type StoredLayer = StoredDense | StoredMixture;
