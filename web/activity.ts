/** What a layer's gate, or its router, does with random tokens. */

import type { FFN, MoE } from 'swiglu';
import type { Plot } from './chart.js';
import { count, percent, threeDigits } from './format.js';
import { randomTokens } from './values.js';

export interface Activity {
  readonly method: string;
  readonly figures: readonly (readonly [value: string, meaning: string])[];
  readonly plots: readonly Plot[];
}

const DENSE_TOKENS = 128;
const ROUTED_TOKENS = 1024;
/** The histogram's range, as powers of ten of a value's size over its token's root mean square. */
const [LEAST_POWER, GREATEST_POWER, BINS_PER_POWER] = [-3, 2, 6];
const SMALL = 0.1;
const MOST_ENERGY = 0.9;

const methodOf = (what: string, tokens: number): string =>
  `${what} for ${count(tokens)} tokens of random normal values. Real text will give other figures.`;

const finePercent = (share: number): string => `${threeDigits(100 * share)}%`;

const sum = (values: Float32Array | Float64Array): number => (values as Float64Array).reduce((a, b) => a + b, 0);

/** The fewest of these that make up most of their sum. */
function fewestHolding(energies: Float64Array): number {
  const ascending = energies.toSorted();
  let needed = 0;
  for (let left = MOST_ENERGY * sum(energies); left > 0; ) left -= ascending[ascending.length - ++needed];
  return needed;
}

async function gateActivity(layer: FFN): Promise<Activity> {
  const { dModel, dHidden } = layer;
  const hidden = await layer.hidden(randomTokens(DENSE_TOKENS, dModel));
  if (!hidden.every(Number.isFinite)) throw new RangeError('This layer gives values that are infinite or NaN.');

  const histogram = new Float64Array((GREATEST_POWER - LEAST_POWER) * BINS_PER_POWER);
  const meanSquares = new Float64Array(dHidden);
  let [small, carrying] = [0, 0];
  for (let token = 0; token < DENSE_TOKENS; token++) {
    const energies = new Float64Array(hidden.subarray(token * dHidden, (token + 1) * dHidden)).map((h) => h * h);
    const mean = sum(energies) / dHidden || 1;
    carrying += fewestHolding(energies);
    energies.forEach((energy, neuron) => {
      const size = Math.sqrt(energy / mean);
      const bin = Math.floor((Math.log10(size) - LEAST_POWER) * BINS_PER_POWER);
      histogram[Math.max(0, Math.min(histogram.length - 1, bin))] += 1 / hidden.length;
      meanSquares[neuron] += energy / DENSE_TOKENS;
      if (size < SMALL) small++;
    });
  }
  const strengths = meanSquares.map(Math.sqrt).sort().reverse();
  const median = strengths[dHidden >> 1];

  return {
    method: methodOf(`The hidden values of its ${layer.variant} gate,`, DENSE_TOKENS),
    figures: [
      [percent(small / hidden.length), 'of values are nearly shut: under a tenth of their token’s RMS'],
      [percent(carrying / hidden.length), `of neurons carry ${percent(MOST_ENERGY)} of a token’s sum of squares`],
      [median > 0 ? `${threeDigits(strengths[0] / median)}×` : '–', 'is the strongest neuron’s RMS over the median’s'],
    ],
    plots: [
      {
        title: 'Sizes of hidden values',
        description: 'The share of hidden values at each size, on a logarithmic scale.',
        x: {
          label: 'size ÷ the token’s RMS',
          from: LEAST_POWER,
          to: GREATEST_POWER,
          format: (power) => `${power === LEAST_POWER ? '≤' : ''}${threeDigits(10 ** power)}`,
        },
        formatY: finePercent,
        series: [{ style: 0, values: histogram, bars: true }],
      },
      {
        title: 'Each neuron’s RMS',
        description: `From ${threeDigits(strengths[0])} down to ${threeDigits(strengths[dHidden - 1])}.`,
        x: { label: 'neurons, strongest first', from: 0, to: dHidden, format: count },
        series: [{ style: 0, values: strengths }],
      },
    ],
  };
}

async function routerActivity(layer: MoE): Promise<Activity> {
  const { expertCount, topK } = layer;
  const { experts } = await layer.route(randomTokens(ROUTED_TOKENS, layer.dModel));
  const shares = new Float64Array(expertCount);
  for (const expert of experts) shares[expert] += 1 / ROUTED_TOKENS;
  const busiest = Math.max(...shares);
  return {
    method: methodOf('The choices of its router,', ROUTED_TOKENS),
    figures: [
      [`${topK} of ${expertCount}`, 'experts run on each token'],
      [percent(busiest), `of tokens go to the busiest, where even routing gives ${percent(topK / expertCount)}`],
      [count(shares.filter((share) => share === 0).length), 'experts were never chosen'],
    ],
    plots: [
      {
        title: 'Tokens that each expert gets',
        description: `Expert ${shares.indexOf(busiest)} gets the most, ${percent(busiest)}.`,
        x: { label: 'expert', from: -0.5, to: expertCount - 0.5 },
        formatY: finePercent,
        series: [{ style: 0, values: shares, bars: true }],
      },
    ],
  };
}

export const activityOf = (layer: FFN | MoE): Promise<Activity> =>
  layer.kind === 'dense' ? gateActivity(layer) : routerActivity(layer);
