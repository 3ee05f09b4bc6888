/** The races in Chromium, as lists of matches (see race/match.js). */

import { availableParallelism } from 'node:os';
import { alsoPadded, entrant, inForm, jaxEntrants } from '../race/peers.js';
import { matches, SHAPES, TOKENS } from '../suites.js';

function entrants(layer) {
  const anyWidth = [entrant('onnxruntime-web'), entrant('tfjs')];
  // A quantised layer is whole blocks of 32 wide already.
  const inBlocks = layer.dHidden % 32 ? inForm(anyWidth, { padTo: 32 }) : anyWidth;
  const float = [...(layer.type === 'f32' ? alsoPadded(anyWidth, layer) : inBlocks), ...jaxEntrants()];
  // The peers are faster on a quantised layer's values as float32 than on the layer itself, so they enter with both.
  const peers = layer.type === 'f32' ? float : [entrant('onnxruntime-web'), ...inForm(float, { widen: true })];
  return [entrant('swiglu'), entrant('swiglu', { method: 'forward' }), ...peers];
}

const suite = (shapes, tokens, threads) =>
  matches(shapes, ['f32', 'q8_0', 'q4_0'], tokens, entrants).map((match) => ({ ...match, threads, limit: false }));

export const SUITES = {
  isolated: { isolated: true, matches: suite(SHAPES.slice(0, 3), TOKENS, availableParallelism()) },
  // Such a page's clock ticks in tenths of a millisecond, which is too coarse for a few tokens.
  ordinary: { isolated: false, matches: suite(SHAPES.slice(1, 2), TOKENS.slice(2), 1) },
};
