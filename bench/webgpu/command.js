/** The command line of the benchmark on WebGPU. */

import { existsSync } from 'node:fs';
import { program } from 'commander';
import { serveFolder } from '../../test/browser/chromium.js';
import { CHROMIUM_FLAGS } from '../../test/webgpu/adapters.js';
import { ContestantBrowser, ROOT } from '../browser/browsers.js';
import { runMatch } from '../race/match.js';
import { entrant, isPeer } from '../race/peers.js';
import { ProcessPool } from '../race/process.js';
import { describeCell, formatMs, formatRatio, formatShare, formatVersions, standings } from '../report/cell.js';
import { geometricMean } from '../statistics.js';
import { matches, parseList, SHAPES, select } from '../suites.js';

/** Headless Chromium on Linux takes the software adapter unless it is told otherwise. */
const GPU_FLAGS = ['/dev/dri', '/dev/nvidia0'].some(existsSync)
  ? ['--enable-gpu', '--ignore-gpu-blocklist', '--enable-features=Vulkan']
  : [];
/** A browser is stopped while another has its turn, which its watchdog would take for a hang. */
const FLAGS = [...CHROMIUM_FLAGS, ...GPU_FLAGS, '--disable-gpu-watchdog'];
/** At one token the wait for a result can take longer than the layer, so the bandwidth is that of many in a row. */
const REPEATS = 64;
const BOUND = `bind, ${REPEATS} in a row`;

/** Each peer enters with float32 activations, and with float16 ones where the adapter has them. */
const entrants = () => [
  entrant('swiglu'),
  { ...entrant('swiglu', { method: BOUND, repeats: REPEATS }), onlyTokens: 1 },
  ...['f32', 'f16'].flatMap((method) => {
    const halves = method === 'f16';
    const jax = (layout) => entrant('jax', { method: `${method}, ${layout}`, layout, halves });
    return [entrant('onnxruntime-web', { method, halves }), jax('out-in'), jax('in-out')];
  }),
];

const shapeOf = (text) => {
  const [dModel, dHidden] = text.split('x').map(Number);
  if (!(dModel > 0 && dHidden > 0 && dModel % 32 === 0 && dHidden % 32 === 0)) {
    program.error(`a shape must be two multiples of 32, such as 2048x8192, got ${text}`);
  }
  return { dModel, dHidden };
};

/** Prints a cell, and gives its ratio to the faster peer. */
function report(row, verbose) {
  const cell = { ...row, entries: row.entries.filter(({ method, failure }) => method !== BOUND || failure) };
  console.log(describeCell(cell, verbose));
  const bound = row.entries.find(({ method, ms }) => method === BOUND && ms);
  if (bound) {
    const { ms, bound: ceiling, bandwidth } = row.limit;
    const each = bound.ms / REPEATS;
    const share = `${formatShare(ms / each)} of ${ceiling}; reading alone gives ${(bandwidth / 1e9).toFixed(1)} GB/s`;
    console.log(`    ${BOUND}: ${formatMs(each)} ms each, ${share}`);
  }
  if (row.entries.some((entry) => entry.failure && !isPeer(entry))) process.exitCode = 1;
  return standings(cell).ratio;
}

async function run({ shapes, verbose, flags = [], ...filters }) {
  const site = await serveFolder(ROOT, { isolated: true });
  const [ratios, versions] = [[], {}];
  const options = { page: 'webgpu/page.html', flags: [...FLAGS, ...flags] };
  const pool = new ProcessPool((each) => new ContestantBrowser(each, site.url, versions, options));
  const all = matches(shapes?.map(shapeOf) ?? SHAPES.slice(2), ['f16', 'q4_0'], [1, 32, 512], entrants);
  for (const match of select(all, filters)) {
    for await (const row of runMatch({ ...match, threads: 1 }, pool, versions)) ratios.push(report(row, verbose));
  }
  await pool.end();
  await site.close();
  const raced = ratios.filter(Boolean);
  if (raced.length) console.log(`Geometric mean of ${raced.length} ratios: ${formatRatio(geometricMean(raced))}`);
  console.log(formatVersions(versions));
  if (/swiftshader|software/.test(versions.swiglu))
    console.log('This is a software adapter: it says nothing of a GPU.');
}

await program
  .name('npm run bench:webgpu --')
  .description('Times swiglu beside onnxruntime-web and jax-js, on the same WebGPU adapter in Chromium.')
  .option('--shapes <list>', 'default: 2048x8192,4096x11008', parseList)
  .option('--types <list>', 'some of f16, q4_0', parseList)
  .option('--tokens <list>', 'some of 1, 32, 512', parseList)
  .option('--peers <list>', 'none, or some of onnxruntime-web, jax', parseList)
  .option('--flags <list>', "more of Chromium's flags, with spaces between", (text) => text.split(' '))
  .option('--verbose', "print every entrant's time and error")
  .action(run)
  .parseAsync();
