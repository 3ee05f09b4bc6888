/** Times runners in alternation. A runner is `{ process, peer }`; times are in milliseconds. */

import { median, sum } from '../statistics.js';

const ROUNDS = 9;
/** Fewer once the cell has taken `CELL_BUDGET`. */
const LEAST_ROUNDS = 5;
const CELL_BUDGET = 1500;
const TURN = 20;
/** Wakes the thread pool and brings the weights back into the caches. */
const WARM_UP = 10;
/** The first warm-up also lets the JIT compilers finish and workers start. */
const FIRST_WARM_UP = 60;
/** A call this long dwarfs what a warm-up would save, so it is timed without one. */
const LONG_CALL = 60;
/** A peer whose best turn is this much slower than the fastest peer's median cannot be the fastest. */
const OUT_OF_REACH = 1.5;
const ROUNDS_BEFORE_RETIRING = 2;
const ROUNDS_PER_CEILING = 3;

const medians = (turns) => turns.map((turn) => turn.median);

function withinReach(lanes) {
  const fastest = Math.min(...lanes.filter(({ peer }) => peer).map(({ turns }) => median(medians(turns))));
  return lanes.filter(({ peer, turns }) => !peer || Math.min(...medians(turns)) < OUT_OF_REACH * fastest);
}

/** Gives each runner's median of its turns' medians, and its mean over all calls. */
export async function runRounds(runners, { limit, turn = TURN }) {
  const lanes = runners.map((runner) => ({ ...runner, turns: [] }));
  const start = performance.now();
  let racing = lanes;
  for (let round = 0; round < ROUNDS; round++) {
    if (round >= LEAST_ROUNDS && performance.now() - start > CELL_BUDGET) break;
    if (round >= ROUNDS_BEFORE_RETIRING) racing = withinReach(racing);
    const warmUp = round === 0 ? FIRST_WARM_UP : WARM_UP;
    // Rotated, so that nobody always goes first.
    for (let place = 0; place < racing.length; place++) {
      const { process, turns } = racing[(place + round) % racing.length];
      turns.push(await process.ask('turn', { warmUp, duration: turn, longCall: LONG_CALL }));
    }
    if (round % ROUNDS_PER_CEILING === 0) await limit?.measure();
  }
  return lanes.map(({ turns }) => ({
    ms: median(medians(turns)),
    meanMs: sum(turns.map(({ mean, calls }) => mean * calls)) / sum(turns.map(({ calls }) => calls)),
    rounds: turns.length,
  }));
}
