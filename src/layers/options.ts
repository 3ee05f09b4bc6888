/** The options that every way of making a layer shares. */

import { type Gate, type Variant, variants } from '../math/gates.js';
import { checkChoice, checkInteger, checkNumber, checkPositive, describe } from './check.js';
import type { WebGpuDevice } from './webgpu-types.js';

export interface GateOptions {
  /** Default: 'swiglu', or what the checkpoint says. */
  variant?: Variant;
  /** The β of z·σ(βz): 1, or 1.702 for 'swiglu-clamped'. */
  beta?: number;
  /** For 'swiglu-clamped' only: 7. */
  limit?: number;
}

export const DTYPES = ['f32', 'f16', 'bf16', 'q8_0', 'q4_0'] as const;
export const COMPUTES = ['f32', 'bf16', 'int8'] as const;
export const BACKENDS = ['native', 'wasm'] as const;
export const DENSE_BACKENDS = [...BACKENDS, 'webgpu'] as const;

export interface RunOptions {
  /** How matrices are held. Default: as given or stored. */
  dtype?: (typeof DTYPES)[number];
  /**
   * What activations are rounded to before a product; sums are always 32-bit. A target may be more exact than asked.
   * Default: 'f32' for float weights, and 'int8' for block-quantised ones. A layer that was saved in 'bf16' keeps that.
   */
  compute?: (typeof COMPUTES)[number];
  /** Default: 'native' where it runs, else 'wasm'. One that is asked for and absent is an error. */
  backend?: (typeof BACKENDS)[number];
  /** The most that a call may use. Default: the cores that this process may use, container quota included. */
  threads?: number;
}

/** A dense layer also runs on a GPU. */
export interface DenseRunOptions extends Omit<RunOptions, 'backend'> {
  /** Default: 'native' where it runs, else 'wasm'. One that is asked for and absent is an error. */
  backend?: (typeof DENSE_BACKENDS)[number];
  /** For 'webgpu': a device of your own. Default: one that the library's layers share. */
  device?: WebGpuDevice;
}

export const GATE_KEYS = ['variant', 'beta', 'limit'] as const;
export const RUN_KEYS = ['dtype', 'compute', 'backend', 'threads'] as const;
export const DENSE_RUN_KEYS = [...RUN_KEYS, 'device'] as const;

/** More than any machine has. Above what the pool holds, the rest go unused. */
const MOST_THREADS_ASKED = 4096;

export function checkRunOptions({ dtype, compute, backend, threads }: RunOptions): void {
  checkChoice('dtype', dtype, DTYPES);
  checkChoice('compute', compute, COMPUTES);
  checkChoice('backend', backend, BACKENDS);
  checkInteger('threads', threads, 1, MOST_THREADS_ASKED);
}

export function checkDenseRunOptions({ backend, device, ...rest }: DenseRunOptions): void {
  checkChoice('backend', backend, DENSE_BACKENDS);
  checkRunOptions(rest);
  if (backend === 'webgpu' && rest.threads !== undefined) {
    throw new TypeError(`threads does not apply to backend 'webgpu', got ${rest.threads}`);
  }
  if (device === undefined) return;
  if (backend !== 'webgpu') throw new TypeError(`device applies only to backend 'webgpu', got ${describe(backend)}`);
  if (typeof device?.createBuffer !== 'function')
    throw new TypeError(`device must be a GPUDevice, got ${describe(device)}`);
}

/** The options of something that only the CPU back ends have. */
export function onCpu(what: string, { backend, ...rest }: DenseRunOptions): RunOptions {
  if (backend === 'webgpu') throw new TypeError(`${what} needs backend 'native' or 'wasm', got 'webgpu'`);
  return { ...rest, backend };
}

/** The caller's options, over what a checkpoint says, over the variant's defaults. */
export function resolveGate(options: GateOptions, found: Gate = { variant: 'swiglu' }): Gate {
  checkChoice('variant', options.variant, Object.keys(variants));
  const { variant = found.variant, beta, limit } = options;
  const { defaults } = variants[variant];
  const gate = { variant, ...defaults };
  for (const [name, value] of [
    ['beta', beta],
    ['limit', limit],
  ] as const) {
    if (name in defaults) gate[name] = value ?? (variant === found.variant ? found[name] : undefined) ?? defaults[name];
    else if (value !== undefined) throw new TypeError(`${name} does not apply to variant '${variant}', got ${value}`);
  }
  checkNumber('beta', beta, 'a finite number', (n) => Number.isFinite(Math.fround(n)));
  checkPositive('limit', limit);
  return gate;
}
