/** The one block of a file that `saveFFN` wrote, which its note describes in full. */

import type { TensorNames } from '../../formats/origin.js';
import { type Gate, type Variant, variants } from '../../math/gates.js';
import type { Checkpoint } from '../containers/open.js';
import { CheckpointError, printable, quote } from '../error.js';
import { isObject } from '../json.js';
import { checkTensorNames, isGatedBy } from '../options.js';
import { corruptNote, type Note } from '../saving/note.js';
import type { Block } from './block.js';

const isFloat = (value: unknown): boolean => typeof value === 'number' && Number.isFinite(Math.fround(value));
const isFlag = (value: unknown): boolean => typeof value === 'boolean';

function areNames(value: unknown): boolean {
  try {
    checkTensorNames(value as TensorNames);
    return isObject(value);
  } catch {
    return false;
  }
}

export function savedBlock({ label, names: stored }: Checkpoint, note: Note): Block {
  if (note.kind !== 'layer') {
    const remedy = note.kind === 'optimizer' ? " Open it with loadOptimizer, from 'swiglu/train'." : '';
    throw new CheckpointError(`${label} holds a saved ${quote(note.kind)}, not a layer.${remedy}`);
  }
  function field<T>(key: string, expected: string, isValid: (value: unknown) => boolean): T {
    if (isValid(note[key])) return note[key] as T;
    throw corruptNote(label, `${key} must be ${expected}, got ${quote(note[key])}`);
  }
  const { gate, up, gateUp, down, split } = field<TensorNames>('tensors', "the matrices' names", areNames);
  const names = { gate, up, gateUp, down, split };
  const fitting = (Object.keys(variants) as Variant[]).filter((name) => variants[name].gated === isGatedBy(names));
  const variant = field<Variant>('variant', `one of ${fitting.join(', ')}`, (value) =>
    fitting.includes(value as Variant),
  );
  const { defaults } = variants[variant];
  const activation: Gate = {
    variant,
    ...('beta' in defaults && { beta: field<number>('beta', 'a finite number', isFloat) }),
    ...('limit' in defaults && {
      limit: field<number>('limit', 'a finite number above 0', (value) => isFloat(value) && (value as number) > 0),
    }),
  };
  const [residual, normalize] = ['residual', 'normalize'].map((key) => field<boolean>(key, 'true or false', isFlag));
  return {
    name: printable(field('name', 'a string', (value) => typeof value === 'string')),
    layer: field('layer', 'a whole number', (value) => Number.isSafeInteger(value) && (value as number) >= 0),
    compute: field('compute', "'bf16' or absent", (value) => value === undefined || value === 'bf16'),
    prefix: '',
    tensors: stored,
    layout: { names, residual, normalize },
    family: { gate: () => activation },
  };
}
