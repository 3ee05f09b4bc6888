/** What a block without biases costs, from its widths alone. */

import { rowBytes, type TypeName } from '../formats/types.js';

export interface BlockSize {
  readonly dHidden: number;
  readonly parameterCount: number;
  /** A multiplication and an addition for each weight. */
  readonly operationsPerToken: number;
  readonly bytes: number;
}

export function blockSize(dModel: number, dHidden: number, gated: boolean, dtype: TypeName): BlockSize {
  const inputMatrices = gated ? 2 : 1;
  const parameterCount = (inputMatrices + 1) * dModel * dHidden;
  const bytes = inputMatrices * dHidden * rowBytes(dtype, dModel) + dModel * rowBytes(dtype, dHidden);
  return { dHidden, parameterCount, operationsPerToken: 2 * parameterCount, bytes };
}
