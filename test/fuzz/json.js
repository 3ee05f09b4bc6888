// Damage to JSON that leaves it JSON: a value of another kind, a lost key, or a key from another file.

import { damageBytes, EDGES } from './dice.js';

/** What `JSON.stringify` cannot write goes in as a marked string. */
const raw = (text) => `<raw>${text}</raw>`;
export const toJson = (value) => Buffer.from(JSON.stringify(value).replace(/"<raw>(.*?)<\/raw>"/g, '$1'));

export const ODD_TEXTS = [
  '',
  ' ',
  '.',
  '..',
  '#',
  '%',
  '$&',
  '(',
  'é日🦙',
  '\x1b[2J',
  '__proto__',
  'constructor',
  'length',
];
export const ODD_NUMBERS = [-1, 0.5, 1e-46, 1e-30, 1e30, 1e39, 1e308];

const ODD_VALUES = [
  ...[null, true, false, [], {}, [[]], [null], [0, 0], [-32, -32], { toString: 1 }, [{ toString: 1 }], { length: 1e9 }],
  ...['NaN', 'Infinity', '-Infinity', '-0', '1e999'].map(raw),
  ...ODD_TEXTS,
  ...ODD_NUMBERS,
];
const HUGE_VALUES = [raw('['.repeat(10_000) + ']'.repeat(10_000)), 'a.'.repeat(10_000), Array(1000).fill(2 ** 40)];

const isNested = (value) => typeof value === 'object' && value !== null;

/** Every key and value in some documents, but those of a long table, which would crowd out the rest. */
export function entriesIn(value) {
  const entries = isNested(value) ? Object.entries(value) : [];
  const kept = entries.length > 100 ? entries.slice(0, 2) : entries;
  return kept.flatMap(([key, inner]) => [...(Array.isArray(value) ? [] : [[key, inner]]), ...entriesIn(inner)]);
}

export function damageText(dice, text) {
  const at = dice.below(text.length + 1);
  return dice.pick([
    () => text.replace(/\d+/, (digits) => dice.near(Number(digits))),
    () => text.slice(0, at) + dice.pick(ODD_TEXTS) + text.slice(at),
    () => text.slice(0, at),
    () => text.slice(at),
    () => text.toUpperCase(),
  ])();
}

function replacement(dice, value, lore) {
  if (dice.oneIn(2)) {
    if (typeof value === 'number') return dice.near(value);
    if (typeof value === 'boolean') return !value;
    if (typeof value === 'string') return damageText(dice, value);
  }
  if (dice.oneIn(4)) return dice.pick(lore)[1];
  return dice.pick(dice.oneIn(100) ? HUGE_VALUES : dice.oneIn(5) ? EDGES : ODD_VALUES);
}

/** A copy with one fault, at any depth. `lore` has keys and values that other files use. */
export function damageValue(dice, value, lore, depth = 0) {
  if (!isNested(value) || dice.oneIn(depth > 0 ? 4 : 200)) return replacement(dice, value, lore);
  const entries = Object.entries(value);
  const at = dice.below(entries.length);
  const [key, inner] = entries[at] ?? ['', null];
  const [otherKey, otherValue] = dice.pick(lore);
  const faults = [
    () => entries.splice(at, 1),
    () => entries.splice(at, 1, [damageText(dice, key), inner]),
    () => entries.push([otherKey, otherValue]),
    () => entries.push([otherKey, damageValue(dice, otherValue, lore, depth + 1)]),
  ];
  if (dice.oneIn(2)) dice.pick(faults)();
  else entries[at] = [key, damageValue(dice, inner, lore, depth + 1)];
  return Array.isArray(value) ? entries.map(([, item]) => item) : Object.fromEntries(entries);
}

export function damageJson(dice, { bytes, json }, lore) {
  if (dice.oneIn(5)) return damageBytes(dice, bytes);
  let damaged = json;
  dice.repeat(() => {
    damaged = damageValue(dice, damaged, lore);
  });
  return toJson(damaged);
}
