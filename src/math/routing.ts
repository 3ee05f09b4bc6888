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
  readonly experts: Int32Array;
  readonly weights: Float32Array;
}

export const logistic = (z: number): number => 1 / (1 + Math.exp(-z));

/** Fills `best` with the indices of the largest keys, largest first. The lower index wins a tie. */
function pickLargest(keys: ArrayLike<number>, best: Int32Array): void {
  const last = best.length - 1;
  for (let i = 0; i < keys.length; i++) {
    if (i > last && !(keys[i] > keys[best[last]])) continue;
    let place = Math.min(i, last);
    for (; place > 0 && keys[i] > keys[best[place - 1]]; place--) best[place] = best[place - 1];
    best[place] = i;
  }
}

/** DeepSeek's rule: a group counts for its two best keys where they are biased, and otherwise for its best. */
function dropWeakGroups(keys: Float64Array, { count, keep }: NonNullable<Routing['groups']>, biased: boolean): void {
  const size = keys.length / count;
  const members = (group: number): Float64Array => keys.subarray(group * size, (group + 1) * size);
  const leaders = new Int32Array(biased ? Math.min(2, size) : 1);
  const strengths = Array.from({ length: count }, (_, group) => {
    pickLargest(members(group), leaders);
    return leaders.reduce((sum, member) => sum + keys[group * size + member], 0);
  });
  const kept = new Int32Array(keep);
  pickLargest(strengths, kept);
  for (let group = 0; group < count; group++) if (!kept.includes(group)) members(group).fill(-Infinity);
}

export function chooseExperts(allLogits: Float32Array, expertCount: number, routing: Routing): Routes {
  const { topK, scoring, renormalize, scale, selectionBias, groups } = routing;
  const tokens = allLogits.length / expertCount;
  const routes = { experts: new Int32Array(tokens * topK), weights: new Float32Array(tokens * topK) };
  const keys = new Float64Array(expertCount);
  const chosen = new Int32Array(topK);
  const scores = new Float64Array(topK);

  for (let token = 0; token < tokens; token++) {
    const start = token * expertCount;
    let largest = -Infinity;
    for (let e = 0; e < expertCount; e++) {
      keys[e] = allLogits[start + e];
      largest = Math.max(largest, keys[e]);
    }
    // Softmax's divisor cancels when the chosen scores are renormalised, and most exponentials are then not needed.
    let divisor = 1;
    if (scoring === 'softmax' && (!renormalize || selectionBias))
      divisor = keys.reduce((sum, z) => sum + Math.exp(z - largest), 0);
    const score = (e: number): number =>
      scoring === 'softmax' ? Math.exp(allLogits[start + e] - largest) / divisor : logistic(allLogits[start + e]);

    // Unbiased scores are in the order of their logits.
    if (selectionBias) for (let e = 0; e < expertCount; e++) keys[e] = score(e) + selectionBias[e];
    if (groups) dropWeakGroups(keys, groups, selectionBias !== undefined);
    pickLargest(keys, chosen);

    let sum = 0;
    for (let i = 0; i < topK; i++) {
      scores[i] = score(chosen[i]);
      sum += scores[i];
    }
    for (let i = 0; i < topK; i++) {
      routes.experts[token * topK + i] = chosen[i];
      routes.weights[token * topK + i] = (scale * scores[i]) / (renormalize ? sum + 1e-20 : 1);
    }
  }
  return routes;
}
