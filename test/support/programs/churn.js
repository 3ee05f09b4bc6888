// Makes, uses and lets go of many layers of all shapes, and samples the memory and the code that the process holds.
//
// The full run: node --expose-gc test/support/programs/churn.js '{"backend":"native","count":100000,"dispose":false}'

import { selectEngine } from '../../../dist/cpu/select.js';
import { createFFN, createMoE } from '../../../dist/index.js';
import { COMPUTES, DTYPES } from '../../../dist/layers/options.js';
import { variants } from '../../../dist/math/gates.js';
import { AdamW } from '../../../dist/train/index.js';
import { randomSource, randomValues } from '../random.js';
import { options, report, settledMemory } from './options.js';

/** A layer's kind is all that may need kernels of its own. Its widths and its gate's parameters are always new. */
const { count, kinds = count, dispose, samples = 10, ...run } = options;
const WIDEST = 96;

const { machine } = selectEngine(run.backend).engine;
const { install } = machine;
const code = { kernels: 0, codeBytes: 0 };
machine.install = (compiled) => {
  code.kernels++;
  code.codeBytes += compiled.bytes.length;
  return install(compiled);
};

const random = randomSource(1);
const width = () => 1 + Math.floor(random() * WIDEST);
const values = randomValues(WIDEST * WIDEST, 1);
const matrix = (rows, columns) => ({ data: values.subarray(0, rows * columns), dims: [rows, columns] });

async function useOne(kind) {
  const choose = randomSource(kind);
  const pick = (choices) => choices[Math.floor((1e4 * choose()) % choices.length)];
  const [variant, { gated, defaults }] = pick(Object.entries(variants));
  const gate = Object.fromEntries(Object.keys(defaults).map((name) => [name, 1 + random()]));
  const common = { variant, ...gate, dtype: pick(DTYPES), compute: pick([undefined, ...COMPUTES]), ...run };
  const [dModel, dHidden] = [width(), width()];
  const x = values.subarray(0, dModel * pick([1, 2, 3, 5, 8, 13, 40]));
  const up = matrix(dHidden, dModel);
  const weights = {
    ...(gated && { gate: up }),
    up,
    down: matrix(dModel, dHidden),
    ...pick([{}, { upBias: values.subarray(0, dHidden) }]),
  };

  const use = pick(['mixture', 'training', ...Array(10).fill('forward')]);
  const layer = await (use === 'mixture'
    ? createMoE({ experts: [weights, weights], router: matrix(2, dModel), topK: 2, ...common })
    : createFFN({ weights, ...common }));
  layer.forwardSync(x);
  if (use !== 'training') return [layer];
  const pass = layer.vjpSync(x);
  const into = common.dtype.startsWith('q') ? undefined : new AdamW([layer]);
  pass.backward(x, { into });
  into?.stepSync();
  return [layer, pass, into];
}

const seen = [];
let peak = 0;
for (let made = 1; made <= count; made++) {
  const held = await useOne(made % kinds);
  if (dispose) for (const thing of held) thing?.dispose();
  if (made % 100 === 0) peak = Math.max(peak, process.memoryUsage.rss());
  if (made % (count / samples) > 0) continue;
  // A long run shows what the collector does unasked. A short one has no time for that.
  const resident = globalThis.gc && kinds < count ? await settledMemory() : peak;
  seen.push({
    made,
    resident,
    heapUsed: process.memoryUsage().heapUsed,
    ...code,
    seconds: Math.round(process.cpuUsage().user / 1e6),
  });
  peak = 0;
}
report(seen);
