// Real kernels, for the tests of each target's encoder.

import { at, Builder } from '../../dist/compiler/builder.js';
import { gateFunction } from '../../dist/cpu/gate-functions.js';
import { activationFormat } from '../../dist/cpu/kernels/activations.js';
import { convertKernel } from '../../dist/cpu/kernels/convert.js';
import { frameOf } from '../../dist/cpu/kernels/kernel.js';
import { mapKernel } from '../../dist/cpu/kernels/map.js';
import { normalizeKernel } from '../../dist/cpu/kernels/normalize.js';
import { packKernel } from '../../dist/cpu/kernels/pack.js';
import { productKernel } from '../../dist/cpu/kernels/product.js';
import { tileTokens } from '../../dist/cpu/kernels/tiling.js';
import { transposeLanes } from '../../dist/cpu/kernels/transpose.js';
import { layoutOf } from '../../dist/cpu/layout.js';

export function compile(target, kernel) {
  const k = new Builder(target);
  kernel.build(k, frameOf(k, kernel));
  return target.compile(k.instructions);
}

const transposeKernel = {
  names: [],
  build(k) {
    const start = k.parameter(0);
    for (const row of transposeLanes(k, (i) => k.load(at(start, 64 * i)))) k.store(at(start), row);
  },
};

/** Between them, these use every operation. */
export function sampleKernels(target) {
  const rows = { kind: 'rows' };
  const inputs = [{ kind: 'sums' }, rows, { kind: 'scalars' }, { kind: 'scalars' }];
  const uses = [
    ['f32', 'f32'],
    ['f16', 'f32'],
    ['bf16', 'bf16'],
    ['q8_0', 'int8'],
    ['iq4_xs', 'int8'],
    ['mxfp4', 'int8'],
    ['q4_k', 'int8'],
  ];
  return uses.flatMap(([type, compute]) => {
    const layout = layoutOf(type);
    const format = activationFormat(target, layout, compute);
    return [
      normalizeKernel,
      transposeKernel,
      packKernel(type),
      convertKernel(layout, 'q4_0'),
      productKernel({ layout, format, height: 2, manyTiles: false }),
      productKernel({ layout, format, height: tileTokens(target, [{ layout, format }], 240).height, manyTiles: true }),
      mapKernel(inputs, gateFunction({ variant: 'swiglu' }), [rows, { kind: 'tiles', format }]),
    ];
  });
}
