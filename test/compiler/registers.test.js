import { describe, expect, test } from 'vitest';
import { at, Builder, range } from '../../dist/compiler/builder.js';
import { arm64Targets } from '../../dist/compiler/targets/arm64/index.js';
import { x86Targets } from '../../dist/compiler/targets/x86/index.js';
import { activationFormat } from '../../dist/cpu/kernels/activations.js';
import { productKernel } from '../../dist/cpu/kernels/product.js';
import { tileTokens } from '../../dist/cpu/kernels/tiling.js';
import { layoutOf } from '../../dist/cpu/layout.js';
import { weightTypes } from '../../dist/formats/types.js';
import { compile } from '../support/kernels.js';

const targets = [...x86Targets.filter(({ name }) => !name.endsWith('512-vnni')), ...arm64Targets];

describe.each(targets)('registers on $name', (target) => {
  test('suffice for the tallest tiles of every type and arithmetic', () => {
    for (const layout of Object.keys(weightTypes).map(layoutOf)) {
      for (const compute of ['f32', 'int8']) {
        const format = activationFormat(target, layout, compute);
        const tilings = [...range(16).map((i) => i + 1), 840].map((n) => tileTokens(target, [{ layout, format }], n));
        const single = tilings.filter(({ tiles }) => tiles === 1);
        // Low tiles take two panels at once, so the middle heights need the most registers, with the last.
        for (const { height, tiles } of [...single.slice(1, 7), single.at(-1), tilings.at(-1)]) {
          const code = compile(target, productKernel({ layout, format, height, manyTiles: tiles > 1 }));
          expect(code.bytes.length).toBeGreaterThan(code.entry);
        }
      }
    }
  });

  test('are never spilled: a kernel that needs too many is an error', () => {
    const k = new Builder(target);
    const start = k.parameter(0);
    const values = range(target.vectorRegisters + 1).map((i) => k.load(at(start, 64 * i)));
    k.store(at(start), values.reduce(k.add));
    expect(() => target.compile(k.instructions)).toThrow(/needs more than \d+ vector registers/);
  });
});
