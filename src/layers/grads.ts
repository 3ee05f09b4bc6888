/** The arrays that a backward pass returns the weights' gradients in. */

import type { Trainer } from '../cpu/tape.js';
import { mapProjections, type Projections, partsOf } from '../formats/stored.js';
import type { LinearArrays } from './arrays.js';
import { checkFloats, checkKeys, checkTensor, describe, overlap } from './check.js';
import type { Weights } from './types.js';

export type GradientArrays = Projections<LinearArrays>;

export const newGradientArrays = (trainer: Trainer): GradientArrays =>
  mapProjections(trainer.block, ({ outputs, inputs, bias }) => ({
    weight: trainer.newArray(outputs * inputs),
    dims: [outputs, inputs],
    bias: bias && trainer.newArray(outputs),
  }));

/** Reads the caller's object once. Its arrays are checked by `checkGradientArrays`, after all other getters have run. */
export function givenGradientArrays({ block }: Trainer, grads: Weights): GradientArrays {
  checkKeys(
    'grads',
    grads,
    partsOf(block).flatMap(([part, { bias }]) => (bias ? [part, `${part}Bias`] : [part])),
  );
  return mapProjections(block, ({ outputs, inputs, bias }, part) => {
    const { data, dims } = checkTensor(`grads.${part}`, grads[part]);
    if (`${dims}` !== `${[outputs, inputs]}`) {
      throw new RangeError(`grads.${part}.dims must be [${outputs}, ${inputs}], got ${describe(dims)}`);
    }
    const given = grads[`${part}Bias`];
    if (bias) checkFloats(`grads.${part}Bias`, given, outputs);
    return { weight: data, dims, bias: bias && given };
  });
}

/** That they have their lengths, and share no memory with each other or with the `others`. */
export function checkGradientArrays(arrays: GradientArrays, others: Record<string, Float32Array>): void {
  const earlier = Object.entries(others);
  const check = (name: string, array: Float32Array, length: number): void => {
    checkFloats(name, array, length);
    const clash = earlier.find(([, other]) => overlap(array, other));
    if (clash) throw new RangeError(`${name} must be apart from ${clash[0]}, got an array that overlaps it`);
    earlier.push([name, array]);
  };
  for (const [part, { weight, dims, bias }] of partsOf(arrays)) {
    check(`grads.${part}.data`, weight, dims[0] * dims[1]);
    if (bias) check(`grads.${part}Bias`, bias, dims[0]);
  }
}
