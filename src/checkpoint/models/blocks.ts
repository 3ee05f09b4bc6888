/** Finds a checkpoint's feed-forward blocks from the names of its tensors. */

import type { Origin, TensorNames } from '../../formats/origin.js';
import type { Checkpoint } from '../containers/open.js';
import { CheckpointError, printable, quote, quoteList } from '../error.js';
import { checkLimit } from '../limits.js';
import type { Block } from './block.js';
import { type Family, families, knownByNames } from './families.js';
import { type Layout, matrixNames } from './layouts.js';
import { savedBlock } from './saved.js';
import type { Settings } from './settings.js';
import { packedName } from './tensors.js';

type Candidate = Pick<Block, 'family'> & { readonly layout: Layout };

/** A multimodal config describes the language model, not the towers beside it. */
const OTHER_TOWER = /vision|visual|audio/;

/** A module that holds nothing but the block. */
const OWN_MODULE = /^.*\b(?:mlp|ffn?|feed_forward)\./;

function candidates({ format }: Checkpoint, { architecture }: Settings): Candidate[] {
  const pair = (family: Omit<Family, 'architectures'>): Candidate[] =>
    family.layouts.map((layout) => ({ layout, family }));
  const family = families[format].find(({ architectures }) => architectures.includes(architecture ?? ''));
  if (family) return pair(family);
  const familiar = new Set([...families[format], ...knownByNames].flatMap(({ layouts }) => layouts));
  return [...(architecture ? [] : knownByNames.flatMap(pair)), ...[...familiar].map((layout) => ({ layout }))];
}

/** The share of a layout's matrices that the block has. */
function completeness({ names, mixture }: Layout, prefix: string, tensors: ReadonlySet<string>): number {
  const wanted = [...matrixNames(names), ...(mixture ? [mixture.router] : [])];
  const full = wanted.map((name) => prefix + name.replace('#', '0'));
  return full.filter((name) => tensors.has(name) || tensors.has(packedName(name, 'blocks'))).length / wanted.length;
}

function inModelOrder(a: Block, b: Block): number {
  const stack = ({ name }: Block): string => name.replace(/\d.*/, '');
  const isDecoder = (block: Block): number => Number(/\bdec(oder)?\./.test(stack(block)));
  // `localeCompare` would load ICU's tables, which takes longer than the rest of a small load.
  const byName = Number(stack(a) > stack(b)) - Number(stack(a) < stack(b));
  return isDecoder(a) - isDecoder(b) || byName || a.layer - b.layer;
}

export function findBlocks(checkpoint: Checkpoint, settings: Settings): Block[] {
  if (checkpoint.note) return [savedBlock(checkpoint, checkpoint.note)];
  const choices = candidates(checkpoint, settings);
  const names = checkpoint.names.filter((name) => !(settings.multimodal && OTHER_TOWER.test(name)));
  const blocks = new Map<string, Block & { share: number }>();
  for (const pattern of new Set(choices.map(({ layout }) => layout.prefix))) {
    const groups = new Map<string, { layer: number; tensors: Set<string> }>();
    for (const name of names) {
      const [prefix, number = 0] = pattern.exec(name) ?? [];
      if (prefix === undefined) continue;
      const group = groups.get(prefix) ?? { layer: Number(number), tensors: new Set() };
      groups.set(prefix, group);
      group.tensors.add(name);
    }
    for (const [prefix, { layer, tensors }] of groups) {
      for (const choice of choices.filter(({ layout }) => layout.prefix === pattern)) {
        const share = completeness(choice.layout, prefix, tensors);
        // A known model's block is kept however little of it is there, so that the fault can be named.
        const isKnown = choice.family && settings.architecture;
        if ((share < 1 && !isKnown) || share <= (blocks.get(prefix)?.share ?? -1)) continue;
        const name = printable(prefix.slice(0, -1));
        blocks.set(prefix, { ...choice, name, layer, prefix, tensors: [...tensors], share });
      }
    }
  }
  checkLimit(checkpoint.label, blocks.size, 'feed-forward layers');
  if (blocks.size > 0) return [...blocks.values()].sort(inModelOrder);
  const model = settings.architecture ? ` (architecture ${quote(settings.architecture)})` : '';
  const likely = checkpoint.names.filter((name) => /mlp|ff|feed|dense|fc/i.test(name));
  throw new CheckpointError(
    `found no feed-forward layer that we know in ${checkpoint.label}${model}. Pass \`tensors\` and \`variant\` to ` +
      `name its parts. Its tensors are ${quoteList(likely.length > 0 ? likely : checkpoint.names) || 'none'}.`,
  );
}

/** The block that the user has named. `.weight` may be left off the names. */
export function namedBlock(checkpoint: Checkpoint, given: TensorNames): Block {
  const resolve = (name?: string): string | undefined =>
    name !== undefined && checkpoint.names.includes(`${name}.weight`) ? `${name}.weight` : name;
  const down = resolve(given.down) as string;
  const names = { gate: resolve(given.gate), up: resolve(given.up), gateUp: resolve(given.gateUp), down };
  const stems = matrixNames(names).map((name) => name.replace(/weight$/, ''));
  const module = OWN_MODULE.exec(down)?.[0];
  const fillsModule =
    module && stems.every((stem) => stem.startsWith(module) && !/\..*\./.test(stem.slice(module.length)));
  const isInside = (name: string): boolean =>
    fillsModule
      ? name.startsWith(module)
      : stems.some((stem) => name === stem || name.startsWith(stem.endsWith('.') ? stem : `${stem}_`));
  return {
    name: printable(module?.slice(0, -1) ?? down),
    layer: 0,
    prefix: '',
    tensors: checkpoint.names.filter(isInside),
    layout: { names: { ...names, split: given.split } },
  };
}

export function originOf({ name, layer, prefix, layout, compute }: Block): Origin {
  const { gate, up, gateUp, down, split, afterAttention } = layout.names;
  const whole = (part?: string): string | undefined => part && prefix + part;
  const tensors = { gate: whole(gate), up: whole(up), gateUp: whole(gateUp), down: prefix + down, split };
  return { name, layer, tensors: afterAttention ? undefined : tensors, compute };
}

export function chooseBlock(blocks: readonly Block[], layer: number | string | undefined): Block {
  let matches = blocks;
  if (typeof layer === 'number') matches = blocks.filter((block) => block.layer === layer);
  if (typeof layer === 'string') {
    // 'layers.1' means that layer, though it is also the start of 'layers.10'.
    const start = /\d$/.test(layer) ? `${layer}.` : layer;
    matches = blocks.filter(({ name }) => `${name}.`.startsWith(start));
  }
  if (matches.length === 1) return matches[0];
  const names = (some: readonly Block[]): string => quoteList(some.map(({ name }) => name));
  const numbers = blocks.map((block) => block.layer).sort((a, b) => a - b);
  const choice = `a number from ${numbers[0]} to ${numbers.at(-1)}, or the start of a name: ${names(blocks)}`;
  if (layer === undefined) throw new TypeError(`layer is needed, since there are ${blocks.length}. Pass ${choice}`);
  if (matches.length === 0) throw new RangeError(`there is no layer ${quote(layer)}. Pass ${choice}`);
  throw new RangeError(`layer ${quote(layer)} fits ${names(matches)}. Pass the start of one of these names.`);
}
