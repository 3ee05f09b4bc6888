/** From a router's logits to each token's experts and their weights. */

export interface Routing {
  readonly topK: number;
  /** How the router's logits become scores. */
  readonly scoring: 'softmax' | 'sigmoid';
  /** Whether the chosen scores are divided by their sum. */
  readonly renormalize: boolean;
  /** Multiplies the final weights. */
  readonly scale: number;
  /** Added to the scores for choosing, but not for weighing. */
  readonly selectionBias?: Float32Array;
  /** Experts are cut into `count` runs, and chosen from the best `keep` of them. */
  readonly groups?: { readonly count: number; readonly keep: number };
}

/** tokens × topK of each, with a token's best expert first. */
export interface Routes {
  readonly experts: Int32Array<ArrayBuffer>;
  readonly weights: Float32Array<ArrayBuffer>;
}

export const logistic = (z: number): number => 1 / (1 + Math.exp(-z));

/** Finds the largest few of a run of keys, largest first. The lower index wins a tie. */
class Leaders {
  readonly indices: Int32Array;
  readonly keys: Float64Array;

  constructor(count: number) {
    this.indices = new Int32Array(count);
    this.keys = new Float64Array(count);
  }

  pick(from: Float64Array, start = 0, end = from.length): void {
    const { indices, keys } = this;
    const last = keys.length - 1;
    let weakest = 0;
    for (let i = start; i < end; i++) {
      const key = from[i];
      if (!(key > weakest) && i - start > last) continue;
      let place = Math.min(i - start, last);
      for (; place > 0 && key > keys[place - 1]; place--) {
        keys[place] = keys[place - 1];
        indices[place] = indices[place - 1];
      }
      keys[place] = key;
      indices[place] = i;
      weakest = keys[last];
    }
  }
}

/** DeepSeek's rule: a group counts for its two best keys where they are biased, and otherwise for its best. */
function groupFilter({ groups, selectionBias }: Routing, keys: Float64Array): (() => void) | undefined {
  if (!groups) return undefined;
  const size = keys.length / groups.count;
  const [members, kept] = [new Leaders(selectionBias ? Math.min(2, size) : 1), new Leaders(groups.keep)];
  const strengths = new Float64Array(groups.count);
  return () => {
    for (let group = 0; group < strengths.length; group++) {
      members.pick(keys, group * size, (group + 1) * size);
      strengths[group] = members.keys.length > 1 ? members.keys[0] + members.keys[1] : members.keys[0];
    }
    kept.pick(strengths);
    for (let group = 0; group < strengths.length; group++)
      if (!kept.indices.includes(group)) keys.fill(-Infinity, group * size, (group + 1) * size);
  };
}

/** Chooses for one token at a time, and allocates nothing meanwhile. */
export class Router {
  private readonly keys: Float64Array;
  private readonly leaders: Leaders;
  private readonly dropWeakGroups?: () => void;
  /** The last token's experts, best first, and their weights. */
  readonly experts: Int32Array;
  readonly weights: Float64Array;

  constructor(
    expertCount: number,
    private readonly routing: Routing,
  ) {
    this.keys = new Float64Array(expertCount);
    this.leaders = new Leaders(routing.topK);
    this.dropWeakGroups = groupFilter(routing, this.keys);
    this.experts = this.leaders.indices;
    this.weights = new Float64Array(routing.topK);
  }

  /** `logits` has a row for each token. */
  choose(logits: Float32Array, token: number): void {
    const { keys, experts, weights } = this;
    const { scoring, renormalize, scale, selectionBias } = this.routing;
    const start = token * keys.length;
    let largest = -Infinity;
    for (let e = 0; e < keys.length; e++) {
      const logit = logits[start + e];
      keys[e] = logit;
      if (logit > largest || Number.isNaN(logit)) largest = logit;
    }
    // Softmax's divisor cancels when the chosen scores are renormalised, and most exponentials are then not needed.
    const softmax = scoring === 'softmax';
    const divisor = softmax && (!renormalize || selectionBias) ? sumOfExponentials(keys, largest) : 1;

    // Unbiased scores are in the order of their logits.
    if (selectionBias)
      for (let e = 0; e < keys.length; e++) keys[e] = score(keys[e], softmax, largest, divisor) + selectionBias[e];
    this.dropWeakGroups?.();
    this.leaders.pick(keys);

    let sum = 0;
    for (let i = 0; i < experts.length; i++) {
      weights[i] = score(logits[start + experts[i]], softmax, largest, divisor);
      sum += weights[i];
    }
    // Sigmoid scores can all be zero. The small term is DeepSeek's.
    for (let i = 0; i < experts.length; i++) weights[i] = (scale * weights[i]) / (renormalize ? sum + 1e-20 : 1);
  }
}

function sumOfExponentials(logits: Float64Array, largest: number): number {
  let sum = 0;
  for (let e = 0; e < logits.length; e++) sum += Math.exp(logits[e] - largest);
  return sum;
}

const score = (logit: number, softmax: boolean, largest: number, divisor: number): number =>
  softmax ? Math.exp(logit - largest) / divisor : logistic(logit);
