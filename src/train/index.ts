export { AdamW } from './adamw.js';
export type { AdamWOptions, StepOptions } from './options.js';
export { loadOptimizer, saveOptimizer, serializeOptimizer } from './state.js';
export type { AdamWState, LayerState } from './types.js';
