/** The side-by-side suites, each a list of matches (see race/match.js). */

import { availableParallelism } from 'node:os';
import {
  alsoPadded,
  entrant,
  ggmlEntrants,
  inForm,
  isPeer,
  jaxEntrants,
  nativePeers,
  withMethods,
} from './race/peers.js';
import { TASKS } from './race/tasks.js';

const shape = (dModel, dHidden) => ({ dModel, dHidden });
export const SHAPES = [shape(512, 1365), shape(768, 2048), shape(2048, 8192), shape(4096, 11008)];
const MIXTURES = [
  { ...shape(1024, 3584), experts: 8, topK: 2, architecture: 'llama' },
  { ...shape(2048, 768), experts: 128, topK: 8, architecture: 'qwen3moe' },
];
export const TOKENS = [1, 4, 32, 512];
const QUANTISED = ['q8_0', 'q4_0', 'q4_k'];
export const GRID_TYPES = ['f32', 'bf16', ...QUANTISED];
const OTHER_TYPES = ['q4_1', 'q5_0', 'q5_1', 'q2_k', 'q3_k', 'q5_k', 'q6_k', 'iq4_nl', 'iq4_xs', 'mxfp4'];

export const matches = (shapes, types, tokens, entrantsOf) =>
  shapes.flatMap((each) =>
    types.map((type) => {
      const layer = { ...each, type };
      return { layer, tokens, entrants: entrantsOf(layer) };
    }),
  );

/** Peers multiply bf16 weights by bf16 activations, so we do too. */
const likePeers = ({ type }, program = 'swiglu', options = {}) =>
  entrant(program, type === 'bf16' ? { ...options, compute: 'bf16' } : options);

function wasmEntrants(layer, threads) {
  const peers = alsoPadded([entrant('onnxruntime-web')], layer);
  if (layer.type === 'f32') {
    peers.push(...jaxEntrants());
    if (threads === 1) peers.push(...alsoPadded([entrant('tfjs')], layer));
  }
  return [entrant('swiglu', { backend: 'wasm' }), ...peers];
}

const TRAINING_TOKENS = [32, 256, 2048];

const nativeTraining = (task) =>
  matches(SHAPES, ['f32', 'bf16'], TRAINING_TOKENS, (layer) => [
    likePeers(layer),
    ...(task === TASKS.gradients ? [likePeers(layer, 'reuse', { method: 'grads' })] : []),
    ...alsoPadded(withMethods('pytorch', ['eager', 'compiled']), layer),
  ]).map((match) => ({ ...match, task }));

function wasmTraining(task) {
  const entrants = () => [entrant('swiglu', { backend: 'wasm' }), ...jaxEntrants()];
  return [
    ...matches(SHAPES.slice(0, 2), ['f32'], TRAINING_TOKENS, entrants),
    ...matches([SHAPES[2]], ['f32'], TRAINING_TOKENS.slice(0, 2), entrants),
  ].map((match) => ({ ...match, task }));
}

export const SUITES = {
  grid: matches(SHAPES, GRID_TYPES, TOKENS, (layer) => [
    likePeers(layer),
    ...alsoPadded(nativePeers(layer.type), layer),
  ]),
  widened: matches(SHAPES, ['bf16', 'f16'], TOKENS, (layer) => {
    const sixteenBit = nativePeers(layer.type).map((peer) => ({ ...peer, onlyTokens: 1 }));
    return [entrant('swiglu'), ...alsoPadded([...inForm(nativePeers('f32'), { widen: true }), ...sixteenBit], layer)];
  }),
  types: matches(SHAPES.slice(1, 3), OTHER_TYPES, TOKENS, () => [entrant('swiglu'), ...ggmlEntrants()]),
  avx2: matches(SHAPES, QUANTISED, TOKENS, () => [
    { ...entrant('swiglu'), env: { SWIGLU_ISA: 'avx2' } },
    ...ggmlEntrants({ library: 'haswell' }),
  ]),
  wasm: [...new Set([1, availableParallelism()])].flatMap((threads) =>
    matches(SHAPES.slice(0, 2), ['f32', 'q8_0', 'q4_0'], TOKENS, (layer) => wasmEntrants(layer, threads)).map(
      (match) => ({ ...match, threads }),
    ),
  ),
  offgrid: matches([SHAPES[0], shape(577, 1531)], ['f32', 'bf16'], [1, 3, 4, 7, 13, 32, 512], (layer) => [
    likePeers(layer),
  ]),
  moe: matches(MIXTURES, ['bf16', 'q4_0'], [1, 32, 512], (layer) => [
    likePeers(layer),
    likePeers(layer, 'experts'),
    ...ggmlEntrants(),
    ...withMethods('pytorch', ['loop', 'grouped']),
    entrant('onednn', { method: 'fused' }),
  ]),
  gradients: nativeTraining(TASKS.gradients),
  step: nativeTraining(TASKS.step),
  'gradients-wasm': wasmTraining(TASKS.gradients),
  'step-wasm': wasmTraining(TASKS.step),
};

/** A filter, as the command line gives it. */
export const parseList = (text) => text.toLowerCase().replaceAll('×', 'x').split(',');

/** Keeps what the command line's filters name. `swiglu` always enters, unless `peersOnly` is set. */
export function select(all, { shapes, types, tokens, peers, peersOnly }) {
  const allows = (list, value) => !list || list.includes(String(value));
  const enters = ({ program }) =>
    (isPeer({ program }) || !peersOnly) && (program === 'swiglu' || allows(peers, program));
  return all
    .filter(({ layer }) => allows(shapes, `${layer.dModel}x${layer.dHidden}`) && allows(types, layer.type))
    .map((match) => ({
      ...match,
      tokens: match.tokens.filter((count) => allows(tokens, count)),
      entrants: match.entrants.filter(enters),
    }))
    .filter((match) => match.tokens.length && match.entrants.length);
}
