// The layers that are run under an emulator, and checked outside it.

import { randomValues, randomWeights } from './random.js';

const D_MODEL = 131;

export const x = randomValues(29 * D_MODEL, 1);

/** QEMU 7.2 applies denormals-are-zero to f16 conversions, which processors do not, so no weight here is that small. */
function weightsWithoutSubnormalHalves(gated) {
  const weights = randomWeights(D_MODEL, 349, { gated, bias: true });
  for (const part of Object.values(weights)) part.data?.set(part.data.map((w) => (Math.abs(w) < 2 ** -14 ? 0 : w)));
  return weights;
}

export const layers = [
  { variant: 'swiglu' },
  { variant: 'geglu', dtype: 'f16' },
  { variant: 'geglu-tanh', dtype: 'bf16', compute: 'bf16' },
  { variant: 'swiglu-clamped', dtype: 'q8_0' },
  { variant: 'relu', dtype: 'q4_0', residual: true, normalize: true },
].map((options) => ({ ...options, weights: weightsWithoutSubnormalHalves(options.variant !== 'relu') }));
