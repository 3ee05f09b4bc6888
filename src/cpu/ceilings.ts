/** The machine's limits, measured with the same compiler and threads that layers use. */

import { at, bits, range } from '../compiler/builder.js';
import type { Vector } from '../compiler/ir.js';
import { type BackendOptions, threadCount } from './backend.js';
import type { Engine } from './engine.js';
import { share } from './host.js';
import type { Compute } from './kernels/activations.js';
import { eachInTask, type Kernel } from './kernels/kernel.js';
import { type Block, roundUp } from './machines/machine.js';
import { type Argument, ProgramWriter } from './pool/program.js';
import { selectEngine } from './select.js';

type Where = Pick<BackendOptions, 'backend' | 'threads'>;

const WARM_UP_MS = 30;
const MEASURE_MS = 60;

/** Independent sums, enough to cover the latency of two multipliers. */
const CHAINS = 12;
/** A core fetches fastest along several streams at once. */
const STREAMS = 4;
const UNIT_BYTES = 16384;

/** The median seconds for a kernel to cover `units` × `unitSize`. */
async function time(
  engine: Engine,
  { threads }: Where,
  kernel: Kernel,
  args: Record<string, Argument>,
  units: number,
  unitSize: number,
  unitNanoseconds: number,
): Promise<number> {
  const writer = new ProgramWriter(threadCount(threads));
  writer.stage([{ calls: [engine.call(writer, kernel, args)], units, unitSize, maxUnits: units, unitNanoseconds }]);
  const program = writer.finish();
  await engine.pool.ready(program.threads - 1);
  const times: number[] = [];
  const start = performance.now();
  while (times.length < 5 || performance.now() < start + WARM_UP_MS + MEASURE_MS) {
    const before = performance.now();
    engine.pool.runSync(program);
    if (before > start + WARM_UP_MS) times.push(performance.now() - before);
  }
  await share();
  return times.sort((a, b) => a - b)[times.length >> 1] / 1000;
}

/** Operations a second, a multiply and an add being two, with the best instruction for this arithmetic. */
export async function measurePeak(options: Where & { compute: Compute }): Promise<number> {
  const { engine } = selectEngine(options.backend);
  const { lanes, dotBf16, integerDot } = engine.target;
  const kind = options.compute === 'int8' ? integerDot : options.compute === 'bf16' && dotBf16 ? 'bf16' : 'f32';
  const chains = Math.min(CHAINS, engine.target.vectorRegisters - 3);
  const kernel: Kernel = {
    key: `peak ${kind}`,
    names: [],
    build(k, frame) {
      const factor = k.vector(bits(0x3c003c00));
      // Multiplying the sum itself keeps an engine from lifting the product out of the loop.
      const steps = {
        f32: (sum: Vector) => k.fma(sum, factor, sum),
        bf16: (sum: Vector) => k.accumulate('dotBf16', sum, factor, factor),
        bytes: (sum: Vector) => k.accumulate('dotBytes', sum, factor, factor),
        bytePairs: (sum: Vector) => k.binary('addShorts', sum, k.binary('dotBytePairs', sum, factor)),
        shorts: (sum: Vector) => k.binary('addInt', sum, k.binary('dotShorts', sum, factor)),
      };
      const sums = range(chains).map((i) => k.vector(i + 1));
      eachInTask(k, frame, 2, () => {
        for (const sum of [...sums, ...sums]) k.set(sum, steps[kind](sum));
      });
      for (const [i, sum] of sums.entries()) k.store(at(frame.scratch(), i * k.vectorBytes), sum);
    },
  };
  const [units, rounds] = [64 * threadCount(options.threads), 8192];
  const products = { f32: 1, bf16: 2, shorts: 2, bytes: 4, bytePairs: 4 }[kind];
  return (
    (2 * products * lanes * chains * units * rounds) /
    (await time(engine, options, kernel, {}, units, rounds, 2 * rounds))
  );
}

const readKernel: Kernel<'start'> = {
  key: 'bandwidth',
  names: ['start'],
  build(k, frame) {
    const length = k.scaled(k.minus(frame.end(), frame.begin()), 1, STREAMS);
    const streams = range(STREAMS).map((i) =>
      k.plus(k.plus(k.times(length, i), frame.begin()), frame.argument('start')),
    );
    const sums = streams.map(() => k.vector(0));
    k.loop(length, 64, () => {
      for (const [i, stream] of streams.entries()) {
        k.prefetch(at(stream, 1024), 1);
        for (let offset = 0; offset < 64; offset += k.vectorBytes)
          k.set(sums[i], k.or(sums[i], k.load(at(stream, offset))));
        k.advance(stream, 64);
      }
    });
    k.store(at(frame.scratch()), sums.reduce(k.or));
  },
};

/** Bytes a second when a buffer of this size is read again and again, from whichever cache holds it. */
export async function measureBandwidth(options: Where & { bytes: number }): Promise<number> {
  const { engine } = selectEngine(options.backend);
  const bytes = roundUp(options.bytes, UNIT_BYTES);
  const block: Block = engine.machine.allocate(bytes);
  try {
    // Pages that were never written are all one page of zeros.
    block.bytes.fill(0x5a);
    return (
      bytes / (await time(engine, options, readKernel, { start: block.address }, bytes / UNIT_BYTES, UNIT_BYTES, 200))
    );
  } finally {
    block.free();
  }
}
