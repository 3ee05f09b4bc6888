import { expect, test } from 'vitest';
import { at } from '../../dist/compiler/builder.js';
import { arm64Targets } from '../../dist/compiler/targets/arm64/index.js';
import { wasmTarget } from '../../dist/compiler/targets/wasm/index.js';
import { x86Targets } from '../../dist/compiler/targets/x86/index.js';
import { compile } from '../support/kernels.js';

test.each([x86Targets[0], arm64Targets[0], wasmTarget])('$name refuses an operation that it lacks', (target) => {
  const builds = [
    (k) => k.unary('unknown', k.vector(1)),
    (k) => k.load(at(k.parameter(0)), 'unknown'),
    (k) => k.scalar('unknown', k.parameter(0), 4),
  ];
  for (const build of builds) expect(() => compile(target, { names: [], build })).toThrow("has no 'unknown'");
});
