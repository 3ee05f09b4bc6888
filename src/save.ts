/** Where layers become files. */

import { checkTensorNames, isGatedBy, TENSOR_KEYS } from './checkpoint/options.js';
import { layerFile, type SerializeOptions } from './checkpoint/saving/layer.js';
import type { SavedKind } from './checkpoint/saving/note.js';
import { gather, type OutputFile } from './checkpoint/saving/writer.js';
import { FLOAT_TYPES } from './formats/narrow.js';
import { checkBoolean, checkChoice, checkKeys, describe } from './layers/check.js';
import { internalsOf } from './layers/dense.js';
import type { FFN } from './layers/types.js';
import { variants } from './math/gates.js';

export type { SerializeOptions };

export interface OverwriteOptions {
  /** Replace a file that is not an earlier save of the same kind, such as the model that a layer came from. */
  overwrite?: boolean;
}

export interface SaveOptions extends SerializeOptions, OverwriteOptions {}

const SERIALIZE_KEYS = ['dtype', 'tensors'];

/** The layer's other async calls wait until `use` settles, so that a step of training cannot change it meanwhile. */
function withLayerFile<T>(
  layer: FFN,
  { dtype, tensors: given }: SerializeOptions,
  use: (file: OutputFile) => Promise<T>,
): Promise<T> {
  const { settings, backend, enqueue } = internalsOf(layer);
  checkChoice('dtype', dtype, FLOAT_TYPES);
  if (given !== undefined) checkKeys('tensors', given, TENSOR_KEYS);
  const tensors = given && { ...given };
  if (tensors) {
    checkTensorNames(tensors);
    const { variant } = settings.activation;
    const { gated } = variants[variant];
    if (gated !== isGatedBy(tensors)) {
      const expected = gated ? 'gate or gateUp' : 'neither gate nor gateUp';
      throw new TypeError(`tensors must name ${expected} for variant '${variant}', got ${Object.keys(tensors)}`);
    }
  }
  return enqueue(async () => {
    const precision = { types: backend().types, compute: backend().info().compute };
    return use(layerFile(settings, await backend().read(backend), precision, { dtype, tensors }));
  });
}

/** Checks the arguments at once, and returns the function that writes the file. */
export function fileWriter(
  path: string | URL,
  kind: SavedKind,
  { overwrite = false }: OverwriteOptions,
): (file: OutputFile) => Promise<void> {
  const isPath = path instanceof URL ? path.protocol === 'file:' : typeof path === 'string' && path !== '';
  if (!isPath) throw new TypeError(`path must be a file's path or a file: URL, got ${describe(path)}`);
  checkBoolean('overwrite', overwrite);
  return async (file) => {
    const { saveFile } = await import('./checkpoint/saving/output.js');
    await saveFile(path, { kind, overwrite }, file.chunks());
  };
}

/** The bytes of a safetensors file, from which `loadFFN` restores the layer with no options. */
export async function serializeFFN(layer: FFN, options: SerializeOptions = {}): Promise<Uint8Array<ArrayBuffer>> {
  checkKeys('options', options, SERIALIZE_KEYS);
  return withLayerFile(layer, options, (file) => gather(file, internalsOf(layer).backend().newArray));
}

/** Writes what `serializeFFN` returns, whole or not at all. It replaces only a layer that it saved, unless told to. */
export async function saveFFN(layer: FFN, path: string | URL, options: SaveOptions = {}): Promise<void> {
  checkKeys('options', options, [...SERIALIZE_KEYS, 'overwrite']);
  return withLayerFile(layer, options, fileWriter(path, 'layer', options));
}
