import type Koffi from 'koffi';
import type { ArmFeature } from '../../../compiler/targets/arm64/index.js';
import type { Cores } from '../cores.js';

export type Foreign = typeof Koffi;
export type Library = ReturnType<Foreign['load']>;

interface Semaphore {
  post(): void;
  /** One system call, which returns after a post or after this long. */
  wait(milliseconds: number): void;
}

export const SEMAPHORE_BYTES = 32;

/**
 * What native code needs from an operating system. All its functions are bound as it is made: koffi aborts the process
 * if a thread is terminated while it binds one.
 */
export interface System {
  readonly pageBytes: number;
  /** Copies code to new pages, and only then makes them executable. Throws where that is refused. */
  mapCode(bytes: Uint8Array): number;
  /** Lets the system take back these whole pages. They stay mapped, with unknown contents. */
  discard(address: number, bytes: number): void;
  preferHugePages?(address: number, bytes: number): void;
  /** Every thread passes the same shared words, and the first says that they are `fresh`. */
  semaphore(words: BigUint64Array, fresh: boolean): Semaphore;
  /** Only where the system's own placing of threads needs help. */
  readonly cores?: Cores;
  readonly hasArmFeature: (feature: ArmFeature) => boolean;
  avx512OnDemand?(): boolean;
}
