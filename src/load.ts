/** Where checkpoints meet layers. */

import type { CheckpointSummary, LayerListing } from './checkpoint/inspect.js';
import type { OpenOptions, ReadOptions } from './checkpoint/options.js';
import {
  checkOpenOptions,
  checkReadOptions,
  OPEN_KEYS,
  READ_KEYS,
  snapshot,
  TENSOR_KEYS,
} from './checkpoint/options.js';
import type { Source } from './checkpoint/sources/locate.js';
import { buildLayer } from './layers/build.js';
import { checkKeys } from './layers/check.js';
import {
  checkDenseRunOptions,
  DENSE_RUN_KEYS,
  type DenseRunOptions,
  GATE_KEYS,
  type GateOptions,
  resolveGate,
} from './layers/options.js';
import type { FFN, MoE } from './layers/types.js';
import type { WebGpuFFN } from './layers/webgpu-types.js';

export type { CheckpointSummary, LayerListing, LayerSummary } from './checkpoint/inspect.js';
export type { OpenOptions } from './checkpoint/options.js';
export type { Progress } from './checkpoint/progress.js';
export type { Source } from './checkpoint/sources/locate.js';

export interface LoadOptions extends ReadOptions, GateOptions, DenseRunOptions {}

/** A page fetches these only if it reads a checkpoint. */
const readers = () => import('./checkpoint/readers.js');

/** Loads one feed-forward layer as it is stored, reading only the headers and that layer's own bytes. */
export function loadFFN(source: Source, options: LoadOptions & { backend: 'webgpu' }): Promise<WebGpuFFN>;
export function loadFFN(source: Source, options?: LoadOptions): Promise<FFN | MoE>;
export async function loadFFN(source: Source, given: LoadOptions = {}): Promise<FFN | MoE> {
  checkKeys('options', given, [...READ_KEYS, ...GATE_KEYS, ...DENSE_RUN_KEYS]);
  if (given.tensors !== undefined) checkKeys('tensors', given.tensors, TENSOR_KEYS);
  checkReadOptions(given);
  const options = snapshot(given);
  checkDenseRunOptions(options);
  // A wrong variant is refused before anything is downloaded.
  if (options.variant !== undefined) resolveGate(options);
  const { withLayer } = await readers();
  return withLayer(source, options, (stored) => buildLayer(stored, options));
}

/** Describes every feed-forward layer, from headers alone. */
export async function inspectCheckpoint(source: Source, given: OpenOptions = {}): Promise<CheckpointSummary> {
  checkKeys('options', given, OPEN_KEYS);
  checkOpenOptions(given);
  const options = snapshot(given);
  const { withCheckpoint, summarize } = await readers();
  return withCheckpoint(source, options, (checkpoint) => summarize(checkpoint, options));
}

/** The feed-forward layers in model order, from headers alone. */
export async function listFFNs(source: Source, options: OpenOptions = {}): Promise<LayerListing[]> {
  const { layers } = await inspectCheckpoint(source, options);
  return layers.map(({ name, layer, kind, dModel, dHidden }) => ({ name, layer, kind, dModel, dHidden }));
}
