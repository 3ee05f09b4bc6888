// Seeded test data.

/** Numbers in [0, 1), from a xorshift generator. */
export function randomSource(seed) {
  let state = Math.imul(seed + 1, 0x9e3779b1) || 1;
  return () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
}

/** Bell-shaped values with this standard deviation. */
export function randomValues(count, seed, deviation = 1) {
  const random = randomSource(seed);
  const values = new Float32Array(count);
  for (let i = 0; i < count; i++) values[i] = 2 * deviation * (random() + random() + random() - 1.5);
  return values;
}

/** As in language models, a few channels are far larger than the rest, in every token. */
export function tokensWithOutliers(tokens, dModel, seed) {
  return randomValues(tokens * dModel, seed).map((value, i) => ((i % dModel) % 97 === 11 ? 30 * value : value));
}

export function randomMatrix(rows, columns, seed) {
  return { data: randomValues(rows * columns, seed, 1 / Math.sqrt(columns)), dims: [rows, columns] };
}

export function randomWeights(dModel, dHidden, { gated = true, bias = false, seed = 0 } = {}) {
  const shapes = { ...(gated && { gate: [dHidden, dModel] }), up: [dHidden, dModel], down: [dModel, dHidden] };
  const weights = {};
  Object.entries(shapes).forEach(([name, [rows, columns]], i) => {
    weights[name] = randomMatrix(rows, columns, 1000 + 10 * seed + i);
    if (bias) weights[`${name}Bias`] = randomValues(rows, 1005 + 10 * seed + i, 0.5);
  });
  return weights;
}
