/** Runs a function of tokens a bounded chunk at a time, on the calling thread or off it. */

import type { TokenFunction } from '../backend.js';
import type { Engine } from './engine.js';
import { letEventsRun } from './host.js';
import { ASYNC, SYNC } from './pool/board.js';
import type { Lane } from './pool/lane.js';
import type { Program } from './pool/program.js';

export interface Pass {
  readonly inputWidth: number;
  readonly outputWidth: number;
  /** The most tokens for one program, where the widths alone would allow too large a one. */
  readonly maxTokens?: number;
  /** Whether the input may be read after some of the output is written. */
  readonly rereadsInput?: boolean;
  nanoseconds(tokens: number): number;
  /** Each program is run before the next is asked for, which may read its results from the lane. */
  programs(tokens: number, lane: Lane, firstToken: number): Iterable<Program>;
}

const CHUNK_BYTES = 8 << 20;
const MAX_CHUNK_TOKENS = 2048;
/** Handing a call to workers and back takes tens of microseconds. One this short is better done at once. */
const INLINE_NANOSECONDS = 1e6;
const CACHED_PROGRAMS = 16;

/** Equal chunks, since a last one of a few tokens would read all the weights for little. */
function chunkSize({ inputWidth, outputWidth, maxTokens = Infinity }: Pass, tokens: number): number {
  const most = Math.min(MAX_CHUNK_TOKENS, maxTokens, Math.ceil(CHUNK_BYTES / (4 * Math.max(inputWidth, outputWidth))));
  return Math.ceil(tokens / Math.ceil(tokens / most));
}

/** Remembers the programs for the last few token counts. */
export function cached(write: (tokens: number) => Program): (tokens: number) => Program[] {
  const programs = new Map<number, Program[]>();
  return (tokens) => {
    let found = programs.get(tokens);
    if (!found) {
      if (programs.size === CACHED_PROGRAMS) programs.clear();
      found = [write(tokens)];
      programs.set(tokens, found);
    }
    return found;
  };
}

function stageInput(lane: Lane, { inputWidth }: Pass, x: Float32Array, first: number, count: number): number {
  lane.floats('input', count * inputWidth).set(x.subarray(first * inputWidth, (first + count) * inputWidth));
  return lane.block('input', 0).address;
}

const stageOutput = (lane: Lane, { outputWidth }: Pass, count: number): number =>
  lane.block('output', 4 * count * outputWidth).address;

function deliver(lane: Lane, { outputWidth }: Pass, out: Float32Array, first: number, count: number): void {
  out.set(lane.floats('output', count * outputWidth), first * outputWidth);
}

/** The arrays have been checked, and are the same or do not overlap. */
function runSync({ machine, pool }: Engine, pass: Pass, tokens: number, x: Float32Array, out: Float32Array): void {
  if (tokens === 0) return;
  const lane = pool.lanes[SYNC];
  const output = machine.addressOf?.(out);
  const address = machine.addressOf?.(x);
  const input = pass.rereadsInput && address === output ? undefined : address;
  const size = chunkSize(pass, tokens);
  for (let first = 0; first < tokens; first += size) {
    const count = Math.min(size, tokens - first);
    const from = input ? input + 4 * first * pass.inputWidth : stageInput(lane, pass, x, first, count);
    const to = output ? output + 4 * first * pass.outputWidth : stageOutput(lane, pass, count);
    for (const program of pass.programs(count, lane, first)) pool.runSync(program, from, to);
    if (!output) deliver(lane, pass, out, first, count);
  }
}

/**
 * Workers see only our own memory, since the caller may transfer an array meanwhile.
 * `check` is called after every wait, and throws if the call cannot go on.
 */
export async function runAsync(
  engine: Engine,
  pass: Pass,
  tokens: number,
  x: Float32Array,
  out: Float32Array,
  check: () => void,
): Promise<void> {
  await letEventsRun();
  check();
  if (tokens === 0 || pass.nanoseconds(tokens) < INLINE_NANOSECONDS) return runSync(engine, pass, tokens, x, out);
  const { pool } = engine;
  const lane = pool.lanes[ASYNC];
  const size = chunkSize(pass, tokens);
  for (let first = 0; first < tokens; first += size) {
    const count = Math.min(size, tokens - first);
    await pool.takeTurn(async () => {
      check();
      const [from, to] = [stageInput(lane, pass, x, first, count), stageOutput(lane, pass, count)];
      for (const program of pass.programs(count, lane, first)) await pool.runAsync(program, from, to);
      check();
      deliver(lane, pass, out, first, count);
    });
  }
}

/** Runs a program that needs no array of the caller's, off the event loop if it is long. */
export async function runProgram({ pool }: Engine, program: Program): Promise<void> {
  await letEventsRun();
  if (program.nanoseconds < INLINE_NANOSECONDS) pool.runSync(program);
  else await pool.takeTurn(() => pool.runAsync(program, 0, 0));
}

export function tokenFunction(engine: Engine, pass: Pass): Required<TokenFunction> {
  return {
    outputWidth: pass.outputWidth,
    runSync: (tokens, x, out) => runSync(engine, pass, tokens, x, out),
    run: (tokens, x, out, check) => runAsync(engine, pass, tokens, x, out, check),
  };
}
