/** Two ways of calling swiglu, raced against each other. */

import { readFileSync } from 'node:fs';
import { runMatch } from '../race/match.js';
import { entrant, withMethods } from '../race/peers.js';
import { spawnChild } from '../race/process.js';

/** Long enough to span many of the kernel's time slices. */
const CONTENDED_TURN = 100;

function allowedCpus() {
  const [, ranges] = readFileSync('/proc/self/status', 'utf8').match(/^Cpus_allowed_list:\s*(.*)/m);
  return ranges.split(',').flatMap((range) => {
    const [first, last = first] = range.split('-').map(Number);
    return Array.from({ length: last - first + 1 }, (_, i) => first + i);
  });
}

const confinedTo = (cpus) => ['taskset', '-c', cpus.join(',')];

async function* racePair(match, pool, statistic) {
  for await (const { entries, tokens } of runMatch({ ...match, limit: false }, pool)) {
    const failed = entries.find(({ failure }) => failure);
    if (failed) throw new Error(failed.failure);
    yield { ...match.layer, tokens, ms: entries[0][statistic], againstMs: entries[1][statistic] };
  }
}

/** Means, because a median hides the rare call that waits out a whole time slice. */
function twoThreadsAgainstOne(match, pool, cpus) {
  const entrants = [2, 1].map((threads) => ({ ...entrant('swiglu', { threads }), launcher: confinedTo(cpus) }));
  return racePair({ ...match, entrants, turn: CONTENDED_TURN }, pool, 'meanMs');
}

export const oneCore = (match, pool) => twoThreadsAgainstOne(match, pool, allowedCpus().slice(0, 1));

export async function* busyCore(match, pool) {
  const cpus = allowedCpus().slice(0, 2);
  const hog = spawnChild([...confinedTo(cpus.slice(-1)), process.execPath, '-e', 'for (;;);'], { stdio: 'ignore' });
  try {
    yield* twoThreadsAgainstOne(match, pool, cpus);
  } finally {
    hog.kill('SIGKILL');
  }
}

export const asyncCalls = (match, pool) =>
  racePair({ ...match, entrants: withMethods('swiglu', ['forward', 'forwardSync']) }, pool, 'ms');
