// Damage to a list of { name, type, shape, bytes } that its container stores faithfully, so that it gets past the header.

import { damageText } from './json.js';

const SIZES = [0, 1, 2, 3, 31, 64, 256];
const COMPANIONS = ['bias', 'weight_scale', 'weight_scale_inv', 'weight.blocks', 'weight.scales', 'input_scale'];
/** A tensor may claim more, but is given no more. */
const MOST_BYTES = 2 ** 18;

/**
 * `format` has the container's `types`, and `bytesFor(type, shape)`.
 * `onResize(from, to)` lets settings follow a width that has changed in every tensor.
 */
export function damageTensors(dice, tensors, format, onResize) {
  if (tensors.length === 0) return tensors;
  const inBlock = tensors.filter(({ name }) => /mlp|ff|feed|moe|Dense|reprta/.test(name));
  const victim = dice.pick(inBlock.length > 0 && !dice.oneIn(3) ? inBlock : tensors);
  const { name, shape } = victim;
  function refilled(tensor, changes) {
    const changed = { ...tensor, ...changes };
    const length = Math.ceil(format.bytesFor(changed.type, changed.shape));
    return {
      ...changed,
      bytes: Buffer.alloc(length >= 0 && length <= MOST_BYTES ? length : 0, tensor.bytes.length > 0 ? tensor.bytes : 0),
    };
  }
  const instead = (changes) => tensors.map((tensor) => (tensor === victim ? refilled(victim, changes) : tensor));
  const axis = dice.below(shape.length);

  function everywhere() {
    const [from, to] = [shape[axis], dice.oneIn(4) ? dice.near(shape[axis] ?? 1) : dice.pick(SIZES)];
    const changes = dice.oneIn(3) ? { type: dice.pick(format.types) } : {};
    onResize?.(from, to);
    const resized = (tensor) => ({ ...changes, shape: tensor.shape.map((size) => (size === from ? to : size)) });
    return tensors.map((tensor) => (tensor.shape.includes(from) ? refilled(tensor, resized(tensor)) : tensor));
  }
  const companion = () => ({
    name: name.replace(/weight$/, dice.pick(COMPANIONS)),
    shape: shape.slice(0, dice.below(3)),
  });
  return dice.pick([
    everywhere,
    () => instead({ type: dice.pick(format.types) }),
    () => instead({ shape: shape.map((size, index) => (index === axis ? dice.near(size) : size)) }),
    () => instead({ shape: dice.pick([shape.toReversed(), shape.slice(1), [1, ...shape], [...shape, 1], []]) }),
    () => instead({ name: dice.oneIn(4) ? dice.pick(tensors).name : damageText(dice, name) }),
    () => tensors.filter((tensor) => tensor !== victim),
    () => [...tensors, refilled(victim, companion())],
    () => tensors.map((tensor) => ({ ...tensor, name: tensor.name.replace(/\d+/, (n) => (n === '0' ? 1e21 : n)) })),
  ])();
}

export const elementCount = (shape) => shape.reduce((product, size) => product * size, 1);
