/** The machine's limits, measured with the same compiler and threads that layers use. */

import { at, type Builder, range } from '../compiler/builder.js';
import type { Vector } from '../compiler/ir.js';
import { type BackendOptions, threadCount } from './backend.js';
import type { Engine } from './engine.js';
import { letEventsRun } from './host.js';
import type { Compute } from './kernels/activations.js';
import { eachInTask, type Kernel } from './kernels/kernel.js';
import { type Block, roundUp } from './machines/machine.js';
import { type Argument, ProgramWriter } from './pool/program.js';
import { selectEngine } from './select.js';

type Where = Pick<BackendOptions, 'backend' | 'threads'>;

const WARM_UP_MS = 30;
const MEASURE_MS = 60;

/** Independent sums, enough to cover the latency of two multipliers. */
const MOST_CHAINS = 16;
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
  writer.stage([{ calls: [engine.call(writer, kernel, args)], units, unitSize, unitNanoseconds }]);
  const program = writer.finish();
  await engine.pool.ready(program.threads - 1);
  const times: number[] = [];
  const start = performance.now();
  while (times.length < 5 || performance.now() < start + WARM_UP_MS + MEASURE_MS) {
    const before = performance.now();
    engine.pool.runSync(program);
    if (before > start + WARM_UP_MS) times.push(performance.now() - before);
  }
  await letEventsRun();
  return times.sort((a, b) => a - b)[times.length >> 1] / 1000;
}

type Step = (k: Builder, sum: Vector, a: Vector, b: Vector) => Vector;

/** Each way to multiply and add, with its products for each lane. */
const STEPS: Record<string, [number, Step]> = {
  f32: [1, (k, sum, a, b) => k.fma(a, b, sum)],
  bf16: [2, (k, sum, a, b) => k.accumulate('dotBf16', sum, a, b)],
  bytes: [4, (k, sum, a, b) => k.accumulate('dotBytes', sum, a, b)],
  bytePairs: [4, (k, sum, a, b) => k.binary('addShorts', sum, k.binary('dotBytePairs', a, b))],
  shorts: [2, (k, sum, a, b) => k.binary('addInt', sum, k.binary('dotShorts', a, b))],
};

/** Operations a second, a multiply and an add being two, with the best instruction for this arithmetic. */
export async function measurePeak(options: Where & { compute: Compute }): Promise<number> {
  const { engine } = selectEngine(options.backend);
  const { lanes, dotBf16, integerDot, vectorRegisters } = engine.target;
  const integerKind = integerDot === 'signedBytes' ? 'bytes' : integerDot;
  const kind = options.compute === 'int8' ? integerKind : options.compute === 'bf16' && dotBf16 ? 'bf16' : 'f32';
  const [products, step] = STEPS[kind];
  const chains = Math.min(MOST_CHAINS, vectorRegisters - 4);
  const kernel: Kernel = {
    key: `peak ${kind}`,
    names: [],
    build(k, frame) {
      const scratch = frame.scratch();
      const sums = range(chains).map((i) => k.vector(i + 1));
      const factors = [k.vector(0.01), k.vector(0.02)];
      k.store(at(scratch), k.vector(0.03));
      const round = (): void => {
        for (let i = 0; i < chains; i += 2) {
          // Read from memory, so that no engine lifts the products out of the loop.
          const x = k.broadcast(at(scratch, (2 * i) % k.vectorBytes));
          for (const [n, factor] of factors.entries()) k.set(sums[i + n], step(k, sums[i + n], factor, x));
        }
      };
      eachInTask(k, frame, 4, () => {
        for (const _ of range(4)) k.fenced(round);
      });
      for (const [i, sum] of sums.entries()) k.store(at(scratch, i * k.vectorBytes), sum);
    },
  };
  const [units, rounds] = [64 * threadCount(options.threads), 8192];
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
        k.prefetch(at(stream, 4096), 1);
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
