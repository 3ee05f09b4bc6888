// Seeded choices, and damage that takes no notice of a file's format.

import { randomSource } from '../support/random.js';

/** Where a length, a count or an offset is most likely to be mishandled. */
export const EDGES = [0, 1, 2, 3, 31, 32, 33, 255, 256, 257, 4097, 2 ** 16, 2 ** 20 + 1, 2 ** 31 - 1, 2 ** 31].concat([
  2 ** 32 - 1,
  2 ** 32,
  2 ** 32 + 32,
  2 ** 40,
  2 ** 53 - 1,
  2 ** 53,
  2 ** 63,
  2 ** 64 - 2048,
]);

export class Dice {
  constructor(seed) {
    this.random = randomSource(seed);
    // Neighbouring seeds start alike.
    for (let draw = 0; draw < 4; draw++) this.random();
  }

  below = (count) => Math.floor(this.random() * count);
  oneIn = (count) => this.below(count) === 0;
  pick = (choices) => choices[this.below(choices.length)];
  /** A number close to this one, or an edge. */
  near = (value) =>
    this.pick([value + 1, value - 1, 2 * value, Math.floor(value / 2), this.pick(EDGES), this.pick(EDGES)]);

  /** Mostly once, since a second fault is seldom reached. */
  repeat(action) {
    do action();
    while (this.oneIn(3));
  }
}

export function writeInteger(bytes, at, value, width) {
  for (let index = 0, rest = value; index < width; index++, rest = Math.floor(rest / 256))
    bytes[at + index] = rest % 256;
}

const splice = (bytes, at, count, added) => Buffer.concat([bytes.subarray(0, at), added, bytes.subarray(at + count)]);

const BYTE_FAULTS = [
  (dice, bytes, at) => bytes.fill(bytes[at] ^ (1 << dice.below(8)), at, at + 1),
  (dice, bytes, at) => bytes.fill(dice.below(256), at, at + 1),
  (dice, bytes, at) => bytes.fill(dice.pick('0123456789'), at, at + 1),
  (dice, bytes, at) => bytes.fill(dice.pick('{}[](),:."\'\\-e \n\0\x1b'), at, at + 1),
  (dice, bytes, at) => bytes.fill(dice.pick([0, 255]), at, Math.min(bytes.length, at + dice.below(64))),
  (dice, bytes, at) => {
    writeInteger(bytes, at, dice.pick(EDGES), dice.pick([2, 4, 8]));
    return bytes;
  },
  (dice, bytes, at) => splice(bytes, at, 1 + dice.below(16), Buffer.alloc(0)),
  (dice, bytes, at) => splice(bytes, at, dice.below(16), bytes.subarray(dice.below(at)).subarray(0, dice.below(16))),
  (dice, bytes, at) => bytes.subarray(0, dice.pick([at, dice.below(bytes.length)])),
  (dice, bytes) => Buffer.concat([bytes, Buffer.alloc(1 + dice.below(64))]),
];

/** A damaged copy. Most of the damage falls on the header. */
export function damageBytes(dice, original, headerBytes = original.length) {
  let bytes = Buffer.from(original);
  dice.repeat(() => {
    const at = dice.below(dice.oneIn(8) ? bytes.length : Math.min(bytes.length, headerBytes));
    if (bytes.length > 0) bytes = dice.pick(BYTE_FAULTS)(dice, bytes, at);
  });
  return bytes;
}
