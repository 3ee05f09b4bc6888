/** The passes of a mixture of experts: route, group the tokens by expert, and run all the groups together. */

import { floatBits, range } from '../compiler/builder.js';
import type { StoredMixture, StoredProjections } from '../formats/stored.js';
import { logistic, Router, type Routing } from '../math/routing.js';
import { FeedForward } from './block.js';
import type { Engine } from './engine.js';
import type { Elementwise } from './kernels/map.js';
import type { Linear, LinearSet, Precision } from './linear.js';
import type { Block } from './machines/machine.js';
import { cached, type Pass } from './pass.js';
import { type Bound, identity, inSequence, outputNanoseconds, Planner, rowsAt } from './planner.js';
import { type Place, type Step, within } from './pool/program.js';
import { cutTokens, inWaves } from './waves.js';

export interface Mixture {
  readonly experts: readonly FeedForward[];
  readonly router: Linear;
  readonly routing: Routing;
  readonly shared?: FeedForward;
  readonly sharedGate?: Linear;
}

export async function packMixture(set: LinearSet, stored: StoredMixture, precision: Precision): Promise<Mixture> {
  const pack = (block: StoredProjections): Promise<FeedForward> =>
    FeedForward.pack(set, block, stored.activation, precision);
  // A small error in a logit can choose another expert, so routers are neither converted nor given rounded input.
  const exact: Precision = { compute: 'f32' };
  const router = await set.add(stored.router, exact);
  const experts: FeedForward[] = [];
  for (const expert of stored.experts) experts.push(await pack(expert));
  const shared = stored.shared && (await pack(stored.shared));
  const sharedGate = stored.sharedGate && (await set.add(stored.sharedGate, exact));
  return { router, routing: stored.routing, experts, shared, sharedGate };
}

/** The tokens that go to one expert, in order, with the weight of each. */
interface Group {
  readonly tokens: number[];
  readonly weights: number[];
}

/** One expert's steps for a count of tokens, with blank tables for their rows and weights. It serves all of that form. */
interface Template {
  readonly model: FeedForward;
  readonly planner: Planner;
  readonly steps: Step[];
  readonly rows: Place;
  readonly weights: Place;
}

/** Experts are chosen and planned on the calling thread, so a chunk is kept to some milliseconds of that. */
const MAX_LOGITS = 1 << 18;
const MAX_ASSIGNMENTS = 1 << 14;

const zero: Elementwise = { key: 'zero', apply: (k) => k.vector(0) };
const addWeighted: Elementwise = { key: 'weighted sum', apply: (k, [y, weight, sum]) => k.fma(y, weight, sum) };

function applyLinear(planner: Planner, linear: Linear, tokens: number, to: Place): void {
  inWaves(planner, cutTokens(planner.engine, [linear], tokens), ({ first, count }) => {
    const [input, output] = [rowsAt(within('input'), linear.inputs, first), rowsAt(to, linear.outputs, first)];
    return planner.projectRows(planner.batch([linear], count), input, [linear], { fn: identity, sinks: [output] });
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

/** Sparse, by expert. */
function groupByExpert(router: Router, logits: Float32Array, tokens: number): Group[] {
  const { experts, weights } = router;
  const groups: Group[] = [];
  for (let token = 0; token < tokens; token++) {
    router.choose(logits, token);
    for (let i = 0; i < experts.length; i++) {
      groups[experts[i]] ??= { tokens: [], weights: [] };
      groups[experts[i]].tokens.push(token);
      groups[experts[i]].weights.push(weights[i]);
    }
  }
  return groups;
}

/** Templates by token count, each made once: planning an expert takes about as long as running it on a token. */
function templates(engine: Engine, expert: FeedForward): (count: number) => Template {
  const [input, output] = [within('input'), within('output')].map((place) => rowsAt(place, expert.up.inputs, 0, true));
  const kept: Template[] = [];
  return (count) => {
    if (kept[count]) return kept[count];
    const planner = new Planner(engine, 1);
    const [rows, weights] = [planner.table(count), planner.table(count)];
    const weight: Bound = { stream: { kind: 'scalars' }, start: weights, stride: 4 };
    const epilogue = { fn: addWeighted, extras: [weight, output], sinks: [output] };
    kept[count] = {
      model: expert,
      planner,
      rows,
      weights,
      steps: expert.steps(planner, planner.batch(expert.linears, count, rows), input, epilogue),
    };
    return kept[count];
  };
}

function stageExperts(
  planner: Planner,
  blocks: readonly FeedForward[],
  templateOf: ((count: number) => Template)[],
  groups: Group[],
): void {
  const batches: { expert: number; first: number; count: number }[] = [];
  groups.forEach(({ tokens }, expert) => {
    for (const { first, count } of blocks[expert].runs(tokens.length)) batches.push({ expert, first, count });
  });
  const chain = ({ expert, first, count }: (typeof batches)[number]): Step[] => {
    const template = templateOf[expert](count);
    const swap = (block: Block): Block => blocks[expert].memory[template.model.memory.indexOf(block)];
    const { steps, dataOffset } = planner.include(template.planner, template.steps, swap);
    const { tokens, weights } = groups[expert];
    for (let i = 0; i < count; i++) {
      planner.setWord(dataOffset + template.rows.offset + 4 * i, tokens[first + i]);
      planner.setWord(dataOffset + template.weights.offset + 4 * i, floatBits(weights[first + i]));
    }
    return steps;
  };
  // One task adds every expert to its own columns, so no two threads meet and the order of the sum is fixed.
  inWaves(planner, batches, chain, { lastStage: (steps) => [inSequence(steps)] });
}

export function mixturePass(engine: Engine, threads: number, mixture: Mixture): Pass {
  const { experts, router, routing, shared, sharedGate } = mixture;
  const width = router.inputs;
  const chooser = new Router(experts.length, routing);
  const blocks = shared ? [...experts, shared] : experts;
  const byForm = new Map(blocks.map((block) => [block.form, templates(engine, block)]));
  const templateOf = blocks.map(({ form }) => byForm.get(form) as (count: number) => Template);
  // Leaves the logits at the start of the work memory, then the shared expert's, and the output cleared.
  const routerProgram = cached((tokens) => {
    const planner = new Planner(engine, threads);
    planner.reserve(4 * tokens * (experts.length + 1));
    applyLinear(planner, router, tokens, within('work'));
    if (sharedGate) applyLinear(planner, sharedGate, tokens, within('work', 4 * tokens * experts.length));
    planner.stage([
      planner.map({ tokens, height: 1, tiles: tokens }, width, [], zero, [rowsAt(within('output'), width)]),
    ]);
    return planner.finish();
  });

  return {
    inputWidth: width,
    outputWidth: width,
    rereadsInput: true,
    maxTokens: Math.min(
      Math.ceil(MAX_LOGITS / experts.length),
      Math.ceil(MAX_ASSIGNMENTS / routing.topK),
      ...blocks.map((block) => block.maxTokens),
    ),
    nanoseconds(tokens) {
      const busy = Math.min(experts.length, tokens * routing.topK);
      return busy * experts[0].nanoseconds((tokens * routing.topK) / busy) + (shared?.nanoseconds(tokens) ?? 0);
    },
    *programs(tokens, lane) {
      yield* routerProgram(tokens);
      const logits = lane.floats('work', tokens * (experts.length + 1));
      const groups = groupByExpert(chooser, logits, tokens);
      if (shared) {
        const weights = Array.from(logits.subarray(-tokens), (logit) => (sharedGate ? logistic(logit) : 1));
        groups[experts.length] = { tokens: range(tokens), weights };
      }
      const planner = new Planner(engine, threads);
      stageExperts(planner, blocks, templateOf, groups);
      yield planner.finish();
    },
  };
}
