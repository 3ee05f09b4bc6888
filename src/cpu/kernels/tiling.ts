/** Chooses the height of the tiles that a product takes its tokens in. */

import { range } from '../../compiler/builder.js';
import type { Capabilities } from '../../compiler/ir.js';
import { type Product, sharedLayout } from './product.js';
import { tallestTile } from './tile.js';

/**
 * An integer tile ends each group with a burst of scaling, which the next group's products overlap only if it is
 * short. Six tokens reach 78% of the peak, where twelve reach 65%.
 */
const BEST_INTEGER_HEIGHT = 6;

export interface Tiling {
  readonly height: number;
  readonly tiles: number;
}

/** Cuts tokens into tiles of one height, so that one kernel serves them all. The last may have idle rows. */
export function tileTokens(
  target: Capabilities,
  users: readonly Pick<Product, 'layout' | 'format'>[],
  tokens: number,
): Tiling {
  if (users.every(({ layout, format }) => tokens <= tallestTile(target, layout, format, 1)))
    return { height: tokens, tiles: 1 };
  const tallest = Math.min(
    users.some(({ format }) => format.corrections) ? BEST_INTEGER_HEIGHT : Infinity,
    ...users.map(({ layout, format }) => tallestTile(target, sharedLayout(target, layout, format), format, 1)),
  );
  // Each tile loads the weights again, for about a quarter of a row. Under four rows, it waits on its own results.
  const cost = ({ height, tiles }: Tiling): number => tiles * (Math.max(4, height) + 0.25);
  return range(tallest)
    .map((i) => ({ height: i + 1, tiles: Math.max(2, Math.ceil(tokens / (i + 1))) }))
    .reduce((best, tiling) => (cost(tiling) <= cost(best) ? tiling : best));
}
