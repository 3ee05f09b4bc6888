/** Returns a function that fills an array with the next values of a seeded, bell-shaped sequence. */
export function randomFiller(seed, deviation) {
  // A sum of four uniform bytes, centred between two integers so that no value is zero.
  const scale = deviation / Math.sqrt((256 ** 2 - 1) / 3);
  let saved = Math.imul(seed, 0x9e3779b9) | 1;
  return (values) => {
    let state = saved;
    for (let i = 0; i < values.length; i++) {
      state ^= state << 13;
      state ^= state >>> 17;
      state ^= state << 5;
      const bits = Math.imul(state, 0x2545f491);
      values[i] = ((bits & 255) + ((bits >>> 8) & 255) + ((bits >>> 16) & 255) + (bits >>> 24) - 510.5) * scale;
    }
    saved = state;
    return values;
  };
}
