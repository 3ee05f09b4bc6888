import { letEventsRun } from '../host.js';
import { SCRATCH } from '../kernels/kernel.js';
import type { Block, Machine } from '../machines/machine.js';
import { ASYNC, Board, createBoardMemory, type LaneIndex, SYNC } from './board.js';
import { Lane } from './lane.js';
import type { Program } from './program.js';
import { beforeEnding, startsOnYield, startThread, type Thread, threadsRefused } from './threads.js';

/** A worker takes its starter a millisecond or two, so none is started until about that much work has been seen. */
const WORK_BEFORE_WORKERS_NANOSECONDS = 2e6;

/** The threads of one machine, shared by all its layers. */
export class Pool {
  /** Why no further worker will be started. */
  failure = threadsRefused();
  readonly lanes: readonly Lane[];
  readonly scratch: Block;

  private readonly memory = createBoardMemory();
  private readonly board: Board;
  private readonly workers: { thread: Thread; scratch: Block; started: Promise<boolean> }[] = [];
  private running = 0;
  private workSeen = 0;
  private lastError: unknown;
  private asyncTurn: Promise<unknown> = Promise.resolve();

  constructor(private readonly machine: Machine) {
    this.scratch = machine.allocate(SCRATCH.bytes);
    this.board = new Board(this.memory, 0, this.scratch.address, machine, (error) => {
      this.lastError = error;
    });
    this.lanes = this.board.schedules.map((schedule) => new Lane(machine, schedule));
  }

  private startWorkers(count: number): void {
    const before = this.workers.length;
    try {
      while (this.workers.length < count && !this.failure) this.startWorker();
    } catch (error) {
      this.fail(error);
    }
    if (this.workers.length > before) beforeEnding(this.settle);
  }

  private startWorker(): void {
    const scratch = this.machine.allocate(SCRATCH.bytes);
    const { linkage } = this.machine;
    const setup = { linkage, memory: this.memory, thread: this.workers.length + 1, scratch: scratch.address };
    let resolve: (running: boolean) => void;
    const started = new Promise<boolean>((settle) => {
      resolve = settle;
    });
    const thread = startThread(setup, {
      error: (error) => {
        this.fail(error);
        resolve(false);
      },
      message: (message) => {
        if (message === 'ready') this.running++;
        else this.lastError = message;
        resolve(true);
      },
    });
    this.workers.push({ thread, scratch, started });
  }

  private fail(error: unknown): void {
    this.failure ??= `worker threads could not start: ${error instanceof Error ? error.message : error}`;
  }

  private readonly settle = (): void => this.machine.awaitWorkers?.(this.workers.length);

  /** The most threads that a call can have. */
  get capacity(): number {
    return this.failure ? 1 + this.running : Infinity;
  }

  /** Settles when this many workers are running or have failed to. */
  async ready(count: number): Promise<void> {
    this.startWorkers(count);
    for (const { thread, started } of this.workers.slice(0, count)) {
      thread.keepAlive(true);
      await started;
      thread.keepAlive(false);
    }
  }

  /** Starts workers ahead of need, where a loop of sync calls would never let them start. */
  async startEarly(count: number): Promise<void> {
    if (startsOnYield) await this.ready(count);
  }

  private check(lane: LaneIndex): void {
    if (this.board.failed(lane)) throw new Error('a kernel failed', { cause: this.lastError });
  }

  /** The caller works too, so the job needs no worker to have started. */
  runSync(program: Program, input = 0, output = 0): void {
    const { board } = this;
    if (this.workers.length < program.threads - 1) {
      this.workSeen += program.nanoseconds;
      if (this.workSeen > WORK_BEFORE_WORKERS_NANOSECONDS) this.startWorkers(program.threads - 1);
    }
    this.lanes[SYNC].load(program, input, output);
    if (program.threads > 1) board.presence.arrive();
    board.start(SYNC);
    while (board.running(SYNC)) {
      const seen = board.presence.signal();
      board.work(SYNC);
      if (board.running(SYNC)) board.presence.idle(seen);
    }
    this.check(SYNC);
  }

  /** Gives `use` the async lane, after all who asked earlier. */
  takeTurn<T>(use: () => Promise<T>): Promise<T> {
    const result = this.asyncTurn.then(use);
    this.asyncTurn = result.catch(() => {});
    return result;
  }

  /** Runs on workers alone, where there are any. Call it within a turn. */
  async runAsync(program: Program, input: number, output: number): Promise<void> {
    const { board } = this;
    this.startWorkers(program.threads);
    this.lanes[ASYNC].load(program, input, output);
    const [first] = this.workers;
    // Nothing else keeps the process alive while the job runs.
    first?.thread.keepAlive(true);
    if (await first?.started) {
      board.presence.depart();
      board.start(ASYNC);
      await board.ended();
    } else {
      await board.runWithPauses(letEventsRun);
    }
    first?.thread.keepAlive(false);
    this.check(ASYNC);
  }
}
