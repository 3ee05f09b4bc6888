import type { Origin } from '../../formats/origin.js';
import type { Family } from './families.js';
import type { Layout } from './layouts.js';

/** One feed-forward block of a checkpoint, as far as names tell. */
export interface Block {
  readonly name: string;
  readonly layer: number;
  /** What the layout's names follow. */
  readonly prefix: string;
  /** Every tensor inside the block, whether or not the layout has a place for it. */
  readonly tensors: readonly string[];
  readonly layout: Omit<Layout, 'prefix'>;
  /** Absent where the names look familiar but the model is not known. */
  readonly family?: Pick<Family, 'gate' | 'routing' | 'sizes'>;
  readonly compute?: Origin['compute'];
}
