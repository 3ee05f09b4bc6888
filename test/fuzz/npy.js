// Damage to the .npy files that NumPy wrote.

import { damageBytes, writeInteger } from './dice.js';
import { damageText, ODD_TEXTS } from './json.js';

const TYPES = [
  '<f2',
  '>f2',
  '<f4',
  '>f4',
  '=f4',
  '|f4',
  'f4',
  '<f8',
  '>f8',
  '<f16',
  '<f0',
  '<i4',
  '|O',
  '<V2',
  'float32',
];
const LITERALS = ['None', 'True', 'False', '0', '()', '(,)', '(-1,)', '(2.5,)', '[4, 6]', '((24,),)', "[('a', '<f4')]"];

const HEADER_FAULTS = [
  (dice, text) => text.replace(/[<>]f\d/, () => dice.pick([...TYPES, ...ODD_TEXTS])),
  (dice, text) => text.replace(/True|False/, dice.pick(LITERALS)),
  (dice, text) => text.replace(/\(.*\)/, dice.pick([...LITERALS, `(${'1, '.repeat(dice.below(3000))}24)`])),
  (dice, text) => text.replace(/(?<=[( ])\d+/g, (size) => (dice.oneIn(2) ? dice.near(Number(size)) : size)),
  (dice, text) => text.replace(/\((.*)\)/, (_, sizes) => `(${dice.pick([0, 1])}, ${sizes.split(',').reverse()})`),
  (dice, text) => text.replace(/\d(?=[,)])/g, `$&${dice.pick(['L', ' ', '0'.repeat(400)])}`),
  (dice, text) => text.replaceAll(' ', dice.pick(['', '\t', '\r\n'])),
  (_, text) => text.replaceAll("'", '"'),
  (dice, text) => text.replace('}', `'${dice.pick(['shape', 'descr', 'other'])}': ${dice.pick(LITERALS)}}`),
  damageText,
];

export function damageNpy(dice, bytes) {
  const dataStart = bytes.indexOf('\n') + 1;
  if (dice.oneIn(3)) return damageBytes(dice, bytes, bytes.indexOf('}') + 1);
  let text = bytes.toString('latin1', bytes.indexOf('{'), dataStart);
  dice.repeat(() => {
    text = dice.pick(HEADER_FAULTS)(dice, text);
  });
  const header = Buffer.from(text);
  const version = dice.oneIn(20) ? dice.below(6) : 1 + dice.below(3);
  const start = Buffer.concat([bytes.subarray(0, 6), Buffer.of(version)], version === 1 ? 10 : 12);
  writeInteger(start, 8, header.length, start.length - 8);
  return Buffer.concat([start, header, bytes.subarray(dataStart)]);
}
