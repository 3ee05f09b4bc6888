/** The passes of a mixture of experts: route, group the tokens by expert, and run all the groups together. */

import { chooseExperts, logistic, type Routes, type Routing } from '../math/routing.js';
import { cutTokens, type FeedForward, inWaves } from './block.js';
import type { Engine } from './engine.js';
import type { Elementwise } from './kernels/map.js';
import type { Linear } from './linear.js';
import { cached, type Pass } from './pass.js';
import { type Bound, identity, inSequence, outputNanoseconds, Planner, rowsAt } from './planner.js';
import { type Place, type Program, within } from './pool/program.js';

export interface Mixture {
  readonly experts: readonly FeedForward[];
  readonly router: Linear;
  readonly routing: Routing;
  readonly shared?: FeedForward;
  readonly sharedGate?: Linear;
}

/** Some of a chunk's tokens, for one expert. */
interface Group {
  readonly expert: FeedForward;
  readonly tokens: Int32Array;
  readonly weights: Float32Array;
}

const zero: Elementwise = { key: 'zero', apply: (k) => k.vector(0) };
const addWeighted: Elementwise = { key: 'weighted sum', apply: (k, [y, weight, sum]) => k.fma(y, weight, sum) };

function applyLinear(planner: Planner, linear: Linear, tokens: number, to: Place): void {
  inWaves(planner, cutTokens(planner.engine, [linear], tokens), ({ first, count }) => {
    const batch = planner.batch([linear], count);
    const rounded = planner.reserveTiles(batch, [linear]);
    return [
      planner.map(batch, linear.inputs, [rowsAt(within('input'), linear.inputs, first)], identity, [
        ...rounded.values(),
      ]),
      planner.project(batch, rounded, [linear], { fn: identity, sinks: [rowsAt(to, linear.outputs, first)] }),
    ];
  });
}

export function logitsPass(engine: Engine, threads: number, router: Linear): Pass {
  return {
    inputWidth: router.inputs,
    outputWidth: router.outputs,
    nanoseconds: (tokens) => router.outputs * outputNanoseconds(engine, router, tokens),
    programs: cached((tokens) => {
      const planner = new Planner(engine, threads);
      applyLinear(planner, router, tokens, within('output'));
      return planner.finish();
    }),
  };
}

/** A counting sort, which keeps each expert's tokens in order. */
function groupByExpert({ experts, routing }: Mixture, routes: Routes): Group[] {
  const ends = new Int32Array(experts.length + 1);
  for (const expert of routes.experts) ends[expert + 1]++;
  for (let expert = 1; expert < ends.length; expert++) ends[expert] += ends[expert - 1];
  const tokens = new Int32Array(routes.experts.length);
  const weights = new Float32Array(tokens.length);
  for (let i = 0; i < tokens.length; i++) {
    const place = ends[routes.experts[i]]++;
    tokens[place] = Math.floor(i / routing.topK);
    weights[place] = routes.weights[i];
  }
  const groups: Group[] = [];
  for (let expert = 0, start = 0; expert < experts.length; start = ends[expert++]) {
    const end = ends[expert];
    if (end > start)
      groups.push({
        expert: experts[expert],
        tokens: tokens.subarray(start, end),
        weights: weights.subarray(start, end),
      });
  }
  return groups;
}

function expertsProgram(planner: Planner, width: number, tokens: number, groups: readonly Group[]): Program {
  const [input, output] = [rowsAt(within('input'), width, 0, true), rowsAt(within('output'), width, 0, true)];
  planner.stage([
    planner.map({ tokens, height: 1, tiles: tokens }, width, [], zero, [rowsAt(within('output'), width)]),
  ]);
  const batches = groups.flatMap((group) => group.expert.runs(group.tokens.length).map((run) => ({ group, ...run })));
  inWaves(
    planner,
    batches,
    ({ group: { expert, tokens, weights }, first, count }) => {
      const batch = planner.batch(expert.linears, count, planner.table(tokens.subarray(first, first + count)));
      const weight: Bound = {
        stream: { kind: 'scalars' },
        start: planner.table(weights.subarray(first, first + count)),
        stride: 4,
      };
      return expert.steps(planner, batch, input, { fn: addWeighted, extras: [weight, output], sinks: [output] });
    },
    // One task adds every expert to its own columns, so no two threads meet and the order of the sum is fixed.
    (steps) => [inSequence(steps)],
  );
  return planner.finish();
}

export function mixturePass(engine: Engine, threads: number, mixture: Mixture): Pass {
  const { experts, router, routing, shared, sharedGate } = mixture;
  const width = router.inputs;
  // The work memory starts with the logits, and then the shared expert's.
  const routerProgram = cached((tokens) => {
    const planner = new Planner(engine, threads);
    planner.reserve(4 * tokens * (experts.length + 1));
    applyLinear(planner, router, tokens, within('work'));
    if (sharedGate) applyLinear(planner, sharedGate, tokens, within('work', 4 * tokens * experts.length));
    return planner.finish();
  });

  return {
    inputWidth: width,
    outputWidth: width,
    rereadsInput: true,
    nanoseconds(tokens) {
      const busy = Math.min(experts.length, tokens * routing.topK);
      return busy * experts[0].nanoseconds((tokens * routing.topK) / busy) + (shared?.nanoseconds(tokens) ?? 0);
    },
    *programs(tokens, lane) {
      yield* routerProgram(tokens);
      const logits = lane.floats('work', tokens * (experts.length + 1));
      const groups = groupByExpert(mixture, chooseExperts(logits.subarray(0, -tokens), experts.length, routing));
      if (shared) {
        const weights = logits.subarray(-tokens).map((logit) => (sharedGate ? logistic(logit) : 1));
        groups.push({ expert: shared, tokens: new Int32Array(tokens).map((_, token) => token), weights });
      }
      yield expertsProgram(new Planner(engine, threads), width, tokens, groups);
    },
  };
}
