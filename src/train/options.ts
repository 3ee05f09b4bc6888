import { checkKeys, checkNumber, checkPositive, describe, required } from '../layers/check.js';

export interface AdamWOptions {
  /** Default: 0.001. */
  lr?: number;
  /** Default: [0.9, 0.999]. */
  betas?: [number, number];
  /** Default: 1e-8. */
  eps?: number;
  /** Of matrices and biases alike. Default: 0.01. */
  weightDecay?: number;
  /** The most that the L2 norm of all the layers' gradients together may be. Default: no limit. */
  clipNorm?: number;
}

export interface StepOptions {
  /** For this step only. */
  lr?: number;
}

export type Settings = Required<Omit<AdamWOptions, 'clipNorm'>> & Pick<AdamWOptions, 'clipNorm'>;

/** A smaller one would be flushed to zero, and 0/0 would spoil every weight with no gradient. */
const LEAST_EPS = 1e-37;

const checkFrom = (name: string, value: unknown, least: number): void =>
  checkNumber(name, value, `a finite number from ${least}`, (n) => n >= least && Number.isFinite(Math.fround(n)));

export function settingsOf(options: AdamWOptions): Settings {
  checkKeys('options', options, ['lr', 'betas', 'eps', 'weightDecay', 'clipNorm']);
  const { lr = 0.001, betas = [0.9, 0.999], eps = 1e-8, weightDecay = 0.01, clipNorm } = options;
  checkFrom('lr', lr, 0);
  checkFrom('eps', eps, LEAST_EPS);
  checkFrom('weightDecay', weightDecay, 0);
  checkPositive('clipNorm', clipNorm);
  if (!Array.isArray(betas) || betas.length !== 2)
    throw new TypeError(`betas must be two numbers, got ${describe(betas)}`);
  const [beta1, beta2] = betas;
  for (const [i, beta] of [beta1, beta2].entries()) {
    checkNumber(`betas[${i}]`, required(beta), 'at least 0 and below 1', (n) => n >= 0 && n < 1);
  }
  return { lr, betas: [beta1, beta2], eps, weightDecay, ...(clipNorm !== undefined && { clipNorm }) };
}

export function stepOptionsOf(options: StepOptions): StepOptions {
  checkKeys('options', options, ['lr']);
  const { lr } = options;
  checkFrom('lr', lr, 0);
  return lr === undefined ? {} : { lr };
}
