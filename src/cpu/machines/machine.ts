import type { Code } from '../../compiler/ir.js';
import type { Cores } from './cores.js';

export type KernelFunction = (args: number, begin: number, end: number, scratch: number) => void;

/** Memory that generated code can address, aligned to a cache line. */
export interface Block {
  readonly address: number;
  readonly bytes: Uint8Array;
  /** Gives the memory back now. A block that is merely dropped is collected. */
  free(): void;
}

export interface NativeLinkage {
  readonly backend: 'native';
  readonly latch: SharedArrayBuffer;
  readonly entrance: number;
}

/** What a worker needs to call the kernels of a machine. */
export type Linkage = NativeLinkage | { readonly backend: 'wasm'; readonly memory: WebAssembly.Memory };

/** The part of a machine that every thread has. */
export interface Caller {
  link(address: number): KernelFunction;
  readonly cores?: Cores;
}

/** Where kernels and their memory live. Addresses are the same in every thread. */
export interface Machine extends Caller {
  readonly linkage: Linkage;
  /** Its contents are unknown, unless it is `cleared`, which costs nothing where the pages are new. */
  allocate(bytes: number, cleared?: boolean): Block;
  /** Throws if weights of this size could never be held, on a machine with a limit of its own. */
  checkRoom?(bytes: number): void;
  /** The address of a caller's array, on a machine that can work on it where it lies. */
  addressOf?(array: Float32Array): number;
  /** A hint that all of a new array is about to be written, on a machine that can make that quicker. */
  willFill?(array: Float32Array): void;
  /** Blocks until this many workers are past the point where stopping them is unsafe, on a machine that has one. */
  awaitWorkers?(count: number): void;
  /** Keeps code for good, and returns the address that `link` takes. */
  install(code: Code): number;
}

export const ALIGNMENT = 64;

export const roundUp = (value: number, multiple: number): number => Math.ceil(value / multiple) * multiple;

export const floatsOf = ({ bytes }: Block, count: number): Float32Array =>
  new Float32Array(bytes.buffer, bytes.byteOffset, count);
