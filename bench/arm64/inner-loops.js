// Estimates the arm64 inner loops with llvm-mca, as a share of the core's peak:
//   LLVM_MCA=path/to/llvm-mca node bench/arm64/inner-loops.js [tokens]
// Use a recent LLVM, such as conda-forge's llvm-tools. In version 14 the Neoverse names stand for a Cortex-A57.

import { execFileSync } from 'node:child_process';
import { range } from '../../dist/compiler/builder.js';
import { arm64Targets } from '../../dist/compiler/targets/arm64/index.js';
import { activationFormat } from '../../dist/cpu/kernels/activations.js';
import { outerKernel } from '../../dist/cpu/kernels/outer.js';
import { productKernel } from '../../dist/cpu/kernels/product.js';
import { tileTokens } from '../../dist/cpu/kernels/tiling.js';
import { layoutOf } from '../../dist/cpu/layout.js';
import { compile } from '../../test/support/kernels.js';

const CORES = {
  'neoverse-n1': 'neon-dot',
  'neoverse-v1': 'neon-bf16',
  'neoverse-v2': 'neon-bf16',
  'apple-m1': 'neon-dot',
  'apple-m4': 'neon-bf16',
};
const PRODUCTS = { f32: /^fmla /, bf16: /^bfdot /, int8: /^u?sdot / };
const TOKENS = Number(process.argv[2] ?? 512);
const ROUNDS = 200;

function cyclesPerRound(core, lines) {
  const options = ['-mtriple=aarch64', `-mcpu=${core}`, `-iterations=${ROUNDS}`];
  const report = execFileSync(process.env.LLVM_MCA ?? 'llvm-mca', options, { input: lines.join('\n') });
  return /Total Cycles: +(\d+)/.exec(report)[1] / ROUNDS;
}

/** Of the loops with no loop inside them, the one with the most products. */
function innerLoop(listing, product) {
  const lines = listing.split('\n');
  const loops = lines.flatMap((line, end) => {
    const bytes = /^b\.lo \.-(\d+)/.exec(line)?.[1];
    return bytes ? [lines.slice(end - bytes / 4, end + 1)] : [];
  });
  const products = (loop) => loop.filter((line) => product.test(line));
  const [loop] = loops
    .filter((loop) => !loop.slice(0, -1).some((line) => line.startsWith('b.lo')))
    .sort((a, b) => products(b).length - products(a).length);
  return { loop, products: products(loop) };
}

const forward = (type, compute) => ({
  name: `Forward, ${type} weights`,
  compute,
  kernelFor(target) {
    const layout = layoutOf(type);
    const format = activationFormat(target, layout, compute);
    const { height, tiles } = tileTokens(target, [{ layout, format }], TOKENS);
    return productKernel({ layout, format, height, manyTiles: tiles > 1 });
  },
});

const weightGradient = (compute) => ({
  name: "A weight's gradient",
  compute,
  kernelFor: () => outerKernel({ paired: compute === 'bf16', accumulate: true, packed: true, task: 'columns' }),
});

const LOOPS = [
  forward('f32', 'f32'),
  forward('bf16', 'f32'),
  forward('bf16', 'bf16'),
  ...['q8_0', 'q4_0', 'q4_k', 'q6_k'].map((type) => forward(type, 'int8')),
  ...['f32', 'bf16'].map(weightGradient),
];

function shareOfPeak(core, { compute, kernelFor }) {
  const target = arm64Targets.find(({ name }) => name === CORES[core]);
  if (compute === 'bf16' && !target.dotBf16) return '';
  const { loop, products } = innerLoop(compile(target, kernelFor(target)).listing(), PRODUCTS[compute]);
  // The peak is the loop's own multiply instruction and nothing else, on sums that do not wait for each other.
  const alone = range(24).map((sum) => products[0].replace(/v\d+/g, 'v31').replace('v31', `v${sum}`));
  const peak = alone.length / cyclesPerRound(core, alone);
  return `${Math.round((100 * products.length) / cyclesPerRound(core, loop) / peak)}%`;
}

const cores = Object.keys(CORES);
const rows = [
  ['Loop', 'Arithmetic', ...cores],
  range(cores.length + 2).map(() => '---'),
  ...LOOPS.map((loop) => [loop.name, loop.compute, ...cores.map((core) => shareOfPeak(core, loop))]),
];
console.log(rows.map((row) => `| ${row.join(' | ')} |`).join('\n'));
