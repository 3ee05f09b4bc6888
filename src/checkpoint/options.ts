/** The options that say what to read, and their checks. */

import type { TensorNames } from '../formats/origin.js';
import { SPLITS } from '../formats/origin.js';
import { quote } from './error.js';
import { isObject, type JsonObject } from './json.js';
import type { Progress } from './progress.js';

export interface OpenOptions {
  /** Settings that replace those of the config.json or the GGUF file, or stand in for a missing config. */
  config?: JsonObject;
  signal?: AbortSignal;
}

export interface ReadOptions extends OpenOptions {
  /** The model's own block number, or a start of the layer's name that fits just one. Optional if there is one layer. */
  layer?: number | string;
  /** Tensor names, for a model that we do not know. */
  tensors?: TensorNames;
  /** Tensors inside the block that may be left out. */
  ignore?: readonly string[];
  onProgress?(progress: Progress): void;
}

export const OPEN_KEYS = ['config', 'signal'];
export const READ_KEYS = [...OPEN_KEYS, 'layer', 'tensors', 'ignore', 'onProgress'];
export const TENSOR_KEYS = ['gate', 'up', 'gateUp', 'down', 'split'];

function expect(isValid: boolean, name: string, expected: string, value: unknown): void {
  if (isValid) return;
  const shown = ['string', 'undefined'].includes(typeof value) ? quote(value) : isObject(value) ? 'an object' : value;
  throw new TypeError(`${name} must be ${expected}, got ${String(shown)}`);
}

const isName = (value: unknown): boolean => typeof value === 'string' && value !== '';

export function checkOpenOptions({ config, signal }: OpenOptions): void {
  expect(config === undefined || isObject(config), 'config', 'an object of settings', config);
  expect(signal === undefined || signal instanceof AbortSignal, 'signal', 'an AbortSignal', signal);
}

export const isGatedBy = ({ gate, gateUp }: TensorNames): boolean => (gate ?? gateUp) !== undefined;

export function checkTensorNames({ gate, up, gateUp, down, split }: TensorNames): void {
  for (const [key, name] of Object.entries({ gate, up, gateUp })) {
    expect(name === undefined || isName(name), `tensors.${key}`, "a tensor's name", name);
  }
  expect(isName(down), 'tensors.down', "a tensor's name", down);
  if (gateUp === undefined) {
    expect(up !== undefined, 'tensors.up', "a tensor's name unless gateUp is given", up);
    expect(split === undefined, 'tensors.split', 'left out unless gateUp is given', split);
    return;
  }
  expect(gate === undefined && up === undefined, 'tensors.gate and tensors.up', 'left out beside gateUp', gate ?? up);
  expect(split !== undefined && SPLITS.includes(split), 'tensors.split', `one of ${SPLITS.join(', ')}`, split);
}

export function checkReadOptions(options: ReadOptions): void {
  const { layer, tensors, ignore, onProgress } = options;
  checkOpenOptions(options);
  expect(layer === undefined || typeof layer === 'number' || isName(layer), 'layer', 'a number or a name', layer);
  if (typeof layer === 'number' && !(Number.isInteger(layer) && layer >= 0)) {
    throw new RangeError(`layer must be a whole number from 0, got ${layer}`);
  }
  expect(
    ignore === undefined || (Array.isArray(ignore) && ignore.every(isName)),
    'ignore',
    'an array of names',
    ignore,
  );
  expect(onProgress === undefined || typeof onProgress === 'function', 'onProgress', 'a function', onProgress);
  if (tensors === undefined) return;
  expect(layer === undefined, 'layer', 'left out, since `tensors` gives whole names', layer);
  checkTensorNames(tensors);
}

/** NaN and the infinities become strings, as they do in a config.json, where JSON's null would mean unset. */
const keepNonFinite = (_: string, value: unknown): unknown =>
  typeof value === 'number' && !Number.isFinite(value) ? `${value}` : value;

/** A copy, since the caller may change the options for another call while this one waits. Digits name a number. */
export function snapshot<T extends ReadOptions>(options: T): T {
  const { layer, tensors, ignore, config } = options;
  return {
    ...options,
    layer: typeof layer === 'string' && /^\d+$/.test(layer) ? Number(layer) : layer,
    // Unlike structuredClone, this sees through the proxies that UI frameworks keep state in.
    ...JSON.parse(JSON.stringify({ tensors, ignore, config }, keepNonFinite)),
  };
}
