/** Seeded values that depend only on their position, so that any part can be drawn without the rest. */

function mix(word: number): number {
  let x = Math.imul(word ^ (word >>> 16), 0x85ebca6b);
  x = Math.imul(x ^ (x >>> 13), 0xc2b2ae35);
  return x ^ (x >>> 16);
}

/** A seed for one of several streams. */
export const subSeed = (seed: number, stream: number): number =>
  mix(mix(seed | 0) + Math.imul(stream + 1, 0x9e3779b9) + Math.floor(seed / 2 ** 32));

/** Fills `values` evenly from −bound to bound, with the seed's values from position `first` on. */
export function fillUniform(values: Float32Array, seed: number, bound: number, first = 0): Float32Array {
  const key = subSeed(seed, -1);
  const scale = bound / 2 ** 31;
  for (let i = 0; i < values.length; i++) values[i] = scale * mix(Math.imul(first + i, 0x9e3779b9) ^ key);
  return values;
}
