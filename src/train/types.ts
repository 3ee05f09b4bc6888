import type { Weights } from '../layers/types.js';
import type { Settings } from './options.js';

/** What AdamW knows of one layer. Matrices are [out, in]. */
export interface LayerState {
  steps: number;
  /** The weights before they are rounded to the layer's type. */
  master: Weights;
  mean: Weights;
  variance: Weights;
}

/** All that a run needs to go on with the same bits. Gradients that await a step are not part of it. */
export interface AdamWState {
  options: Settings;
  layers: LayerState[];
}
