/** A job, written down once so that it can be run again on other arrays. */

import { SLOT_BYTES } from '../kernels/kernel.js';
import { ALIGNMENT, roundUp } from '../machines/machine.js';
import { FIRST_STAGE, MAX_STAGE_TASKS, TASK_NUMBERS } from './board.js';

/** Memory whose address is known only when the program runs. `data` is the program's own. */
export type Region = 'input' | 'output' | 'work' | 'data';

export interface Place {
  readonly region: Region;
  readonly offset: number;
}

export type Argument = number | Place;

export const within = (region: Region, offset = 0): Place => ({ region, offset });

export interface Call {
  readonly kernel: number;
  readonly argumentsOffset: number;
}

/** Calls that are made one after another on each piece of a range. */
export interface Step {
  readonly calls: readonly Call[];
  /** The range is `units` times `unitSize` long, and is cut between units. */
  readonly units: number;
  readonly unitSize: number;
  readonly maxUnits: number;
  /** A rough time for one unit on one thread. */
  readonly unitNanoseconds: number;
}

/** Handing work to another thread costs a few cache misses, and each task a few calls. */
const MIN_SHARE_NANOSECONDS = 1200;
const MIN_TASK_NANOSECONDS = 5000;

interface Stage {
  readonly shareEnds: number[];
  readonly tasks: { step: Step; begin: number; end: number }[];
}

/** Deals equal shares. Tasks shrink along a share, so that the last ones, which others may take, even out the end. */
function deal(steps: readonly Step[], seats: number, total: number): Stage {
  const stage: Stage = { shareEnds: [], tasks: [] };
  let dealt = 0;
  for (const step of steps) {
    for (let unit = 0; unit < step.units; ) {
      const left = (total * (stage.shareEnds.length + 1)) / seats - dealt;
      if (left < step.unitNanoseconds / 2 && stage.shareEnds.length < seats - 1) {
        stage.shareEnds.push(stage.tasks.length);
        continue;
      }
      const wanted = seats === 1 || left < 2 * MIN_TASK_NANOSECONDS ? left : left / 2;
      const rounded = Math.max(1, Math.round(wanted / step.unitNanoseconds));
      // Products take units in pairs where they can.
      const units = Math.min(step.maxUnits, step.units - unit, wanted < left && rounded > 2 ? rounded & ~1 : rounded);
      stage.tasks.push({ step, begin: unit * step.unitSize, end: (unit + units) * step.unitSize });
      unit += units;
      dealt += units * step.unitNanoseconds;
    }
  }
  stage.shareEnds.push(stage.tasks.length);
  if (stage.tasks.length > MAX_STAGE_TASKS) throw new RangeError(`a stage of ${stage.tasks.length} tasks is too large`);
  return stage;
}

export interface Program {
  readonly schedule: Float64Array;
  /** Arguments and tables, with a patch for each word that must be given an address. */
  readonly data: Uint32Array;
  readonly patches: readonly (Place & { readonly word: number })[];
  readonly workBytes: number;
  readonly threads: number;
  readonly nanoseconds: number;
}

export function writeSlot(words: Uint32Array | number[], word: number, value: number): void {
  words[word] = value >>> 0;
  words[word + 1] = Math.floor(value / 2 ** 32);
}

export class ProgramWriter {
  private readonly stages: Stage[] = [];
  private readonly data: number[] = [];
  private readonly patches: (Place & { word: number })[] = [];
  private nanoseconds = 0;
  private workBytes = 0;
  /** Lower it, and later stages use the same memory again. */
  workInUse = 0;

  constructor(private readonly threads: number) {}

  reserve(bytes: number): Place {
    const place = within('work', this.workInUse);
    this.workInUse += roundUp(bytes, ALIGNMENT);
    this.workBytes = Math.max(this.workBytes, this.workInUse);
    return place;
  }

  table(values: Int32Array | Float32Array): Place {
    const place = within('data', 4 * this.data.length);
    for (const word of new Uint32Array(values.buffer, values.byteOffset, values.length)) this.data.push(word);
    if (values.length % 2) this.data.push(0);
    return place;
  }

  call(kernel: number, args: readonly Argument[]): Call {
    const argumentsOffset = 4 * this.data.length;
    for (const [i, argument] of args.entries()) {
      const word = (argumentsOffset + i * SLOT_BYTES) / 4;
      if (typeof argument !== 'number') this.patches.push({ region: argument.region, offset: argument.offset, word });
      writeSlot(this.data, word, typeof argument === 'number' ? argument : 0);
    }
    return { kernel, argumentsOffset };
  }

  /** Adds steps that may run side by side, once all earlier ones have ended. */
  stage(steps: readonly Step[]): void {
    const total = steps.reduce((sum, step) => sum + step.units * step.unitNanoseconds, 0);
    const units = steps.reduce((sum, step) => sum + step.units, 0);
    const seats = Math.max(1, Math.min(this.threads, units, Math.floor(total / MIN_SHARE_NANOSECONDS)));
    this.stages.push(deal(steps, seats, total));
    this.nanoseconds += total;
  }

  finish(): Program {
    const stageNumbers = this.stages.reduce(
      (sum, s) => sum + 1 + s.shareEnds.length + TASK_NUMBERS * s.tasks.length,
      0,
    );
    const head: number[] = [0];
    const tail: number[] = [0];
    const positions = new Map<Step, number>();
    for (const { shareEnds, tasks } of this.stages) {
      head.push(shareEnds.length, ...shareEnds);
      for (const { step, begin, end } of tasks) {
        if (!positions.has(step)) {
          positions.set(step, FIRST_STAGE + stageNumbers + tail.length);
          tail.push(step.calls.length);
          for (const { kernel, argumentsOffset } of step.calls) tail.push(kernel, argumentsOffset);
        }
        head.push(positions.get(step) as number, begin, end);
      }
    }
    return {
      schedule: new Float64Array(head.concat(tail)),
      data: new Uint32Array(this.data),
      patches: this.patches,
      workBytes: this.workBytes,
      threads: Math.max(1, ...this.stages.map(({ shareEnds }) => shareEnds.length)),
      nanoseconds: this.nanoseconds,
    };
  }
}
