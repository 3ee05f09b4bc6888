/** What a config.json says about quantisation. Most schemes store tensors whose meaning their types do not show. */

import { weightTypes } from '../../formats/types.js';
import { elementCount, type TensorEntry } from '../containers/tensor.js';
import { CheckpointError, quote } from '../error.js';
import { isObject, type JsonObject } from '../json.js';
import type { TileScales } from './matrices.js';
import type { Settings } from './settings.js';

const METHODS = ['fp8', 'fbgemm_fp8', 'mxfp4'];
const USUAL_TILE = [128, 128];

/** MLX writes `quantization`. */
function schemeOf(settings: Settings): JsonObject | undefined {
  return [settings.get('quantization_config'), settings.get('quantization')].find(isObject);
}

export const isQuantized = (settings: Settings): boolean => schemeOf(settings) !== undefined;

export function checkScheme(settings: Settings): void {
  const scheme = schemeOf(settings);
  if (!scheme || METHODS.includes(scheme.quant_method as string)) return;
  // Transforms rotate the weights, and the inputs would have to be rotated to match.
  const rotated = isObject(scheme.transform_config) && Object.keys(scheme.transform_config).length > 0;
  if (scheme.quant_method === 'compressed-tensors' && scheme.format === 'float-quantized' && !rotated) return;
  throw new CheckpointError(
    `the model's quantisation scheme ${quote(scheme.quant_method ?? scheme)} is not one that we read. ` +
      'Pass its unquantised, FP8 or GGUF form.',
  );
}

function statedTile(settings: Settings): unknown {
  const scheme = schemeOf(settings);
  const [group] = isObject(scheme?.config_groups) ? Object.values(scheme.config_groups) : [];
  const weights = isObject(group) && isObject(group.weights) ? group.weights : undefined;
  return scheme?.weight_block_size ?? weights?.block_structure ?? USUAL_TILE;
}

/** The part of a matrix that shares one scale: all of it, a row, or a tile of the stated size. */
export function scaleTile(
  settings: Settings,
  scales: TensorEntry,
  shape: readonly number[],
  [rows, columns]: readonly number[],
): TileScales['tile'] {
  if (elementCount(shape) === 1) return [rows, columns];
  if (shape[0] === rows && elementCount(shape) === rows) return [1, columns];
  const tile = statedTile(settings);
  const [high, wide] = Array.isArray(tile) && tile.every(Number.isSafeInteger) ? tile : [];
  if (`${shape}` !== `${[Math.ceil(rows / high), Math.ceil(columns / wide)]}`) {
    throw new CheckpointError(
      `scales ${quote(scales.name)} of shape ${quote(scales.shape)} do not cover a ${rows}×${columns} matrix in ` +
        `tiles of ${quote(tile)}. Pass config: { quantization_config: { quant_method: 'fp8', weight_block_size } }.`,
    );
  }
  const { blockSize } = weightTypes.fp8;
  if (wide < columns && wide % blockSize !== 0) {
    throw new CheckpointError(
      `the tiles of ${quote(scales.name)} must be a multiple of ${blockSize} wide, got ${wide}`,
    );
  }
  return [high, wide];
}
