// The block as plain float64 loops. It shares no code with the package.

export const sigmoid = (z) => 1 / (1 + Math.exp(-z));

/** By Taylor series near 0, and by Laplace's continued fraction in the tails, where the series cancels. */
function normalCdf(z) {
  const density = Math.exp((-z * z) / 2) / Math.sqrt(2 * Math.PI);
  if (Math.abs(z) < 3) {
    let sum = 0;
    for (let n = 1, term = z; n < 100; n += 2, term *= (z * z) / n) sum += term;
    return 0.5 + density * sum;
  }
  let denominator = Math.abs(z);
  for (let n = 60; n > 0; n--) denominator = Math.abs(z) + n / denominator;
  return z < 0 ? density / denominator : 1 - density / denominator;
}

const swish = (z, { beta = 1 }) => z * sigmoid(beta * z);
const gelu = (z) => z * normalCdf(z);
const geluTanh = (z) => z * sigmoid(2 * Math.sqrt(2 / Math.PI) * (z + 0.044715 * z ** 3));
const relu = (z) => Math.max(0, z);

const gated = {
  swiglu: swish,
  geglu: gelu,
  'geglu-tanh': geluTanh,
  reglu: relu,
  glu: sigmoid,
  bilinear: (z) => z,
  'swiglu-clamped': (z, { beta = 1.702, limit = 7 }) => swish(Math.min(z, limit), { beta }),
};
const plain = { relu, gelu, 'gelu-tanh': geluTanh, swish };

export const GATED_VARIANTS = Object.keys(gated);
export const VARIANTS = [...GATED_VARIANTS, ...Object.keys(plain)];

export function referenceGate(g, u, options = {}, round = (value) => value) {
  const { variant = 'swiglu', limit = 7 } = options;
  const linear = variant === 'swiglu-clamped' ? Math.max(-limit, Math.min(limit, u)) + 1 : u;
  return round((gated[variant] ?? plain[variant])(g, options)) * linear;
}

/** x·Wᵀ + bias, for any number of tokens. */
export function project(x, { data, dims: [rows, columns] }, bias) {
  const input = Float64Array.from(x);
  const y = new Float64Array((x.length / columns) * rows);
  for (let i = 0; i < y.length; i++) {
    const row = i % rows;
    const tokenStart = ((i - row) / rows) * columns;
    let sum = bias?.[row] ?? 0;
    for (let k = 0; k < columns; k++) sum += input[tokenStart + k] * data[row * columns + k];
    y[i] = sum;
  }
  return y;
}

export const norm = (values) => Math.sqrt(values.reduce((sum, value) => sum + value * value, 0));

export const rowsOf = (values, width) =>
  Array.from({ length: values.length / width }, (_, row) => values.subarray(row * width, (row + 1) * width));

/** `linear` and `round` let a simulation of a peer's arithmetic stand in for exact values. */
export function referenceHidden(weights, x, options = {}, { linear = project, round } = {}) {
  const up = linear(x, weights.up, weights.upBias);
  if (!weights.gate) return up.map((z) => referenceGate(z, 1, options, round));
  return linear(x, weights.gate, weights.gateBias).map((g, i) => referenceGate(g, up[i], options, round));
}

export function referenceForward(weights, x, options = {}, arithmetic = {}) {
  const { linear = project } = arithmetic;
  let y = linear(referenceHidden(weights, x, options, arithmetic), weights.down, weights.downBias);
  if (options.residual) y = y.map((value, i) => value + x[i]);
  if (options.normalize) {
    for (const token of rowsOf(y, weights.down.dims[0])) {
      const length = Math.max(norm(token), 1e-12);
      token.set(token.map((value) => value / length));
    }
  }
  return y;
}

/** What the output would be if no sum cancelled. */
export function sizeOfTerms(weights, x) {
  const sizes = (input, name) =>
    project(
      input.map(Math.abs),
      { ...weights[name], data: weights[name].data.map(Math.abs) },
      weights[`${name}Bias`]?.map(Math.abs),
    );
  const up = sizes(x, 'up');
  return sizes(weights.gate ? sizes(x, 'gate').map((g, i) => Math.max(g, 0.5) * up[i]) : up, 'down');
}
