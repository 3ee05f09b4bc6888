// A mixture of experts as plain float64 loops.

import { project, referenceForward, rowsOf, sigmoid } from './reference.js';

const sum = (values) => values.reduce((total, value) => total + value, 0);

/** The sort is stable, so the lower index wins a tie. */
const largest = (values, count) => [...values.keys()].sort((a, b) => values[b] - values[a]).slice(0, count);

function softmax(logits) {
  const powers = logits.map((logit) => Math.exp(logit - Math.max(...logits)));
  return powers.map((power) => power / sum(powers));
}

/** DeepSeek-V3's rule: a group is worth its two best experts. */
function withinBestGroups(merits, { count, keep }) {
  const size = merits.length / count;
  const worth = rowsOf(merits, size).map((group) => sum(largest(group, 2).map((i) => group[i])));
  const kept = largest(worth, keep);
  return merits.map((merit, expert) => (kept.includes(Math.floor(expert / size)) ? merit : -Infinity));
}

/** For each token, its experts in the order of their indices, with their weights. */
export function referenceRoutes(options, x) {
  const { router, routerBias, topK, scoring = 'softmax', renormalize = true, scale = 1 } = options;
  return rowsOf(project(x, router, routerBias), router.dims[0]).map((logits) => {
    const scores = scoring === 'softmax' ? softmax(logits) : logits.map(sigmoid);
    const merits = scores.map((score, expert) => score + (options.selectionBias?.[expert] ?? 0));
    const chosen = largest(options.groups ? withinBestGroups(merits, options.groups) : merits, topK);
    const total = renormalize ? sum(chosen.map((expert) => scores[expert])) : 1;
    return chosen.sort((a, b) => a - b).map((expert) => ({ expert, weight: (scale * scores[expert]) / total }));
  });
}

export function referenceMixture(
  options,
  x,
  runExpert = (weights, token) => referenceForward(weights, token, options),
) {
  const { experts, shared, sharedGate, router } = options;
  const tokens = rowsOf(x, router.dims[1]);
  const y = new Float64Array(x.length);
  referenceRoutes(options, x).forEach((route, t) => {
    const terms = route.map(({ expert, weight }) => [experts[expert], weight]);
    if (shared) terms.push([shared, sharedGate ? sigmoid(project(tokens[t], sharedGate)[0]) : 1]);
    for (const [weights, weight] of terms) {
      for (const [i, value] of runExpert(weights, tokens[t]).entries()) y[t * tokens[t].length + i] += weight * value;
    }
  });
  return y;
}
