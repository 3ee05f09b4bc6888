/** Cuts a call's tokens into batches, and schedules those. */

import type { Engine } from './engine.js';
import { MAX_TASK_TOKENS } from './kernels/kernel.js';
import { tileTokens } from './kernels/tiling.js';
import type { Linear } from './linear.js';
import type { Planner } from './planner.js';
import type { Step } from './pool/program.js';

/** Batches run side by side until their values reach this, which keeps them in cache. */
const WAVE_BYTES = 4 << 20;
export const MAX_WAVE_BATCHES = 32;

export interface Run {
  readonly first: number;
  readonly count: number;
}

/** Runs of whole tiles, about equal and each small enough for one batch. */
export function cutTokens(engine: Engine, linears: readonly Linear[], tokens: number, most = Infinity): Run[] {
  const limit = Math.min(MAX_TASK_TOKENS, most);
  if (tokens <= limit) return [{ first: 0, count: tokens }];
  const { height, tiles } = tileTokens(engine.target, linears, tokens);
  const runs = Math.ceil(tiles / Math.max(1, Math.floor(limit / height)));
  const edge = (run: number): number => Math.min(tokens, height * Math.ceil((tiles * run) / runs));
  return Array.from({ length: runs }, (_, run) => ({ first: edge(run), count: edge(run + 1) - edge(run) }));
}

interface WaveOptions {
  /** The fewest chains in a wave, whatever their memory. */
  readonly least?: number;
  /** Rearranges a wave's last steps. */
  lastStage?(steps: Step[]): Step[];
}

/**
 * Schedules independent chains of steps. Those in one wave go stage by stage together, and the next wave takes over
 * their memory.
 */
export function inWaves<T>(
  planner: Planner,
  items: readonly T[],
  chain: (item: T) => Step[],
  { least = 1, lastStage }: WaveOptions = {},
): void {
  let wave: Step[][] = [];
  const floor = planner.work.used;
  for (const [index, item] of items.entries()) {
    wave.push(chain(item));
    const next = (planner.work.used - floor) * (1 + 1 / wave.length);
    const hasRoom = wave.length < least || (wave.length < MAX_WAVE_BATCHES && next <= WAVE_BYTES);
    if (hasRoom && index < items.length - 1) continue;
    for (const stage of wave[0].keys()) {
      const steps = wave.map((chained) => chained[stage]);
      planner.stage(lastStage && stage === wave[0].length - 1 ? lastStage(steps) : steps);
    }
    planner.work.used = floor;
    wave = [];
  }
}
