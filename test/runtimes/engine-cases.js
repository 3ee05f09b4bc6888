// Every weight type and gate against float64, with nothing but the language: engines.js runs this where Vitest cannot.

import { weightTypes } from '../../dist/formats/types.js';
import { buildLayer } from '../../dist/layers/build.js';
import { randomValues } from '../support/random.js';
import { GATED_VARIANTS, norm, referenceForward } from '../support/reference.js';
import { randomStoredBlock } from '../support/stored.js';

const TOLERANCES = { f32: 1e-5, int8: 3e-2 };
const [D_MODEL, D_HIDDEN] = [256, 40];
/** Enough for the form that each back end has for many tokens. */
const TOKENS = 65;

async function faultOf(type, variant, options) {
  const settings = { residual: variant === 'geglu', normalize: variant === 'glu' };
  const block = { ...randomStoredBlock([type, type, 'f16'], D_MODEL, D_HIDDEN), activation: { variant }, ...settings };
  const layer = await buildLayer(block, options);
  const x = randomValues(TOKENS * D_MODEL, 1);
  const expected = referenceForward(await layer.weights(), x, { variant, ...settings });
  const [y, first] = [await layer.forward(x), await layer.forward(x.subarray(0, D_MODEL))];
  const { backend, isa, compute, threads } = layer.info;
  layer.dispose();
  const error = norm(expected.map((value, i) => value - y[i])) / norm(expected);
  const fault = !(error <= TOLERANCES[compute])
    ? `an error of ${error}`
    : first.some((value, i) => value !== y[i]) && "a token's bits depend on its batch";
  return { name: `${backend} (${isa}), ${threads} threads, ${type}, ${compute}, ${variant}`, fault };
}

/** Gives a line for each case. That of a failed one starts with FAIL. */
export async function runCases(backend) {
  const lines = [];
  for (const [i, type] of Object.keys(weightTypes).entries()) {
    // On a software adapter each case takes seconds to compile, so there the types take the arithmetics in turn.
    for (const compute of backend === 'webgpu' ? [i % 2 ? 'int8' : 'f32'] : ['f32', 'int8']) {
      const { name, fault } = await faultOf(type, GATED_VARIANTS[i % GATED_VARIANTS.length], {
        backend,
        compute,
      }).catch((error) => ({ name: `${backend}, ${type}, ${compute}`, fault: `${error}` }));
      lines.push(fault ? `FAIL ${name}: ${fault}` : `ok   ${name}`);
    }
  }
  return lines.join('\n');
}
