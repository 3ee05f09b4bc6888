/** A job, written down once so that it can be run again on other arrays. */

import { type Block, roundUp } from '../machines/machine.js';
import { Offsets } from '../offsets.js';
import { FIRST_STAGE, MAX_STAGE_TASKS, TASK_NUMBERS } from './board.js';

/** Memory whose address is known only when the program runs. `data` is the program's own. */
export const REGIONS = ['input', 'output', 'work', 'data'] as const;
export type Region = (typeof REGIONS)[number];

/** Further arrays, whose addresses are in the lane's `attached`, are numbered from 0 and come after the regions. */
export const patchIndex = (region: Region | number): number =>
  typeof region === 'number' ? REGIONS.length + region : REGIONS.indexOf(region);

export interface Place {
  readonly region: Region | number;
  readonly offset: number;
}

/** A block stands for its address. */
export type Argument = number | Place | Block;

export const within = (region: Region | number, offset = 0): Place => ({ region, offset });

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
  /** The most for one task, where scratch bounds it. */
  readonly maxUnits?: number;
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
      // The board counts on no share being empty.
      const started = stage.tasks.length > (stage.shareEnds.at(-1) ?? 0);
      if (started && left < step.unitNanoseconds / 2 && stage.shareEnds.length < seats - 1) {
        stage.shareEnds.push(stage.tasks.length);
        continue;
      }
      const wanted = seats === 1 || left < 2 * MIN_TASK_NANOSECONDS ? left : left / 2;
      const rounded = Math.max(1, Math.round(wanted / step.unitNanoseconds));
      // Products take units in pairs where they can.
      const units = Math.min(
        step.maxUnits ?? Infinity,
        step.units - unit,
        wanted < left && rounded > 2 ? rounded & ~1 : rounded,
      );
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
  readonly schedule: readonly number[];
  /** Arguments and tables, as 32-bit words. */
  readonly data: Int32Array;
  /** For each region, the slots in `data` that hold an offset into it, to which its address must be added. */
  readonly patches: readonly (readonly number[])[];
  readonly workBytes: number;
  readonly threads: number;
  readonly nanoseconds: number;
}

/** Enough for a dense layer's one batch. */
const FIRST_DATA_WORDS = 256;

export class ProgramWriter {
  private readonly stages: Stage[] = [];
  private data = new Int32Array(FIRST_DATA_WORDS);
  private words = 0;
  private readonly patches: number[][] = REGIONS.map(() => []);
  private readonly blockSlots: { word: number; block: Block }[] = [];
  private nanoseconds = 0;
  readonly work = new Offsets();

  constructor(private readonly threads: number) {}

  reserve(bytes: number): Place {
    return within('work', this.work.take(bytes));
  }

  /** Room among the program's own data for this many 32-bit words. */
  table(words: number): Place {
    return within('data', 4 * this.extend(roundUp(words, 2)));
  }

  /** Returns the first of this many further words of data. */
  private extend(count: number): number {
    const first = this.words;
    this.words += count;
    if (this.words > this.data.length) {
      const old = this.data;
      this.data = new Int32Array(4 * this.words);
      this.data.set(old);
    }
    return first;
  }

  setWord(offset: number, word: number): void {
    this.data[offset / 4] = word;
  }

  /**
   * Copies in steps that another writer wrote but did not stage, with memory of their own, which is far quicker than
   * writing them again. `swap` gives the block to use for each of theirs. Returns the steps, and where that writer's
   * tables now start.
   */
  include(
    other: ProgramWriter,
    steps: readonly Step[],
    swap: (block: Block) => Block,
  ): { steps: Step[]; dataOffset: number } {
    const firstWord = this.extend(other.words);
    const { data } = this;
    const dataOffset = 4 * firstWord;
    // In the order of REGIONS.
    const shifts = [0, 0, this.work.take(other.work.peak), dataOffset];
    if (other.data.length > other.words) other.data = other.data.slice(0, other.words);
    data.set(other.data, firstWord);
    for (let region = 0; region < REGIONS.length; region++) {
      for (const word of other.patches[region]) {
        data[firstWord + word] += shifts[region];
        this.patches[region].push(firstWord + word);
      }
    }
    for (const { word, block } of other.blockSlots) this.setSlot(firstWord + word, swap(block).address);
    const moved = ({ calls, units, unitSize, maxUnits, unitNanoseconds }: Step): Step => ({
      calls: calls.map(({ kernel, argumentsOffset }) => ({ kernel, argumentsOffset: argumentsOffset + dataOffset })),
      units,
      unitSize,
      maxUnits,
      unitNanoseconds,
    });
    return { steps: steps.map(moved), dataOffset };
  }

  /** Each argument takes a slot of two words. */
  private setSlot(word: number, value: number): void {
    this.data[word] = value | 0;
    this.data[word + 1] = (value / 2 ** 32) | 0;
  }

  call(kernel: number, args: readonly Argument[]): Call {
    let word = this.extend(2 * args.length);
    const argumentsOffset = 4 * word;
    for (const argument of args) {
      if (typeof argument === 'number') this.setSlot(word, argument);
      else if ('region' in argument) {
        const index = patchIndex(argument.region);
        while (this.patches.length <= index) this.patches.push([]);
        this.patches[index].push(word);
        this.setSlot(word, argument.offset);
      } else {
        this.blockSlots.push({ word, block: argument });
        this.setSlot(word, argument.address);
      }
      word += 2;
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
      schedule: head.concat(tail),
      data: this.data.subarray(0, this.words),
      patches: this.patches,
      workBytes: this.work.peak,
      threads: Math.max(1, ...this.stages.map(({ shareEnds }) => shareEnds.length)),
      nanoseconds: this.nanoseconds,
    };
  }
}
