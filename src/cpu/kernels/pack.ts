/** Moves the bits of stored rows into panels. The moves are derived from the type's description and its layout. */

import { at, type Builder, bits, range } from '../../compiler/builder.js';
import type { Int, Vector } from '../../compiler/ir.js';
import { type BitRun, type TypeName, weightTypes } from '../../formats/types.js';
import { BLOCK, type Layout, layoutOf, type PackedField } from '../layout.js';
import { eachInTask, type Kernel } from './kernel.js';
import { panelWidth, type Strip, stripsAt } from './panel.js';

/** The kernel reads whole words, so up to this much past the last row. */
export const PACK_OVERREAD = 3;

/** No run of bits in any type crosses a word, so neither does a move. */
interface BitMove {
  readonly from: number;
  readonly to: number;
  readonly width: number;
  /** Whether the top bit is inverted, which makes a signed number unsigned. */
  readonly flip: boolean;
}

/** Lines up two lists of runs of the same total width. */
function pairRuns(sources: readonly BitRun[], targets: readonly BitRun[], start: number, signed: boolean): BitMove[] {
  const moves: BitMove[] = [];
  for (let s = 0, t = 0, sourceUsed = 0, targetUsed = 0; s < sources.length; ) {
    const width = Math.min(sources[s][1] - sourceUsed, targets[t][1] - targetUsed);
    const [from, to] = [start + sources[s][0] + sourceUsed, targets[t][0] + targetUsed];
    sourceUsed = (sourceUsed + width) % sources[s][1];
    targetUsed = (targetUsed + width) % targets[t][1];
    if (sourceUsed === 0) s++;
    if (targetUsed === 0) t++;
    moves.push({ from, to, width, flip: signed && s === sources.length });
  }
  return moves;
}

/** Where the bits of a header or record come from, counted from the start of the stored block or blocks. */
function bitMoves(type: TypeName, layout: Layout, section: PackedField['section'], firstInput: number): BitMove[] {
  const { blockSize, blockBytes } = weightTypes[type];
  const fields = [layout.element, ...layout.scale, ...layout.offset].filter((field) => field.section === section);
  return fields.flatMap((field) =>
    range(Math.ceil(BLOCK / field.span)).flatMap((n) => {
      const i = firstInput + n * field.span;
      const block = 8 * blockBytes * Math.floor(i / blockSize);
      return pairRuns(field.stored.bits(i % blockSize), field.bits(i), block, field.stored.encoding === 'signed');
    }),
  );
}

/** Bits that travel from the same word by the same distance go together. */
function moveSection(
  k: Builder,
  strip: Strip,
  section: PackedField['section'],
  moves: BitMove[],
  word: (n: number) => Vector,
): void {
  const units = new Map<number, { flips: number; parts: Map<number, { from: number; to: number; mask: number }> }>();
  for (const { from, to, width, flip } of moves) {
    const { bit } = strip.unit(section, to);
    const unit = units.get(to - bit) ?? { flips: 0, parts: new Map() };
    units.set(to - bit, unit);
    const key = 64 * (from >> 5) + (from & 31) - bit;
    const part = unit.parts.get(key) ?? { from, to: bit, mask: 0 };
    unit.parts.set(key, part);
    part.mask |= (2 ** width - 1) << bit;
    if (flip) unit.flips |= 1 << (bit + width - 1);
  }
  for (const [position, { flips, parts }] of units) {
    let all: Vector | undefined;
    for (const { from, to, mask } of parts.values()) {
      const shifted = k.moveBits(word(from >> 5), from & 31, to);
      const part = mask === -1 ? shifted : k.mask(shifted, mask);
      all = all ? k.or(all, part) : part;
    }
    if (all) strip.store(section, position, flips ? k.binary('xor', all, bits(flips)) : all);
  }
}

/** Packs the task's rows. Each has `blocks` times the inputs of a header, or of a record if the type has no header. */
export function packKernel(type: TypeName): Kernel<'rows' | 'blocks' | 'panels'> {
  const layout = layoutOf(type);
  const { blockSize, blockBytes } = weightTypes[type];
  const storedBytes = (layout.recordsPerHeader * BLOCK * blockBytes) / blockSize;
  return {
    key: `pack ${type}`,
    names: ['rows', 'blocks', 'panels'],
    build(k, frame) {
      const width = panelWidth(k);
      const rowBytes = k.times(frame.argument('blocks'), storedBytes);
      const turned = frame.scratch();
      const out = frame.argument('panels');

      // Word n of every row is laid across the lanes, and from there on all is vector work.
      const turn = (block: Int): void => {
        const [row, lane] = [k.int(block), k.int(turned)];
        k.loop(width, 1, () => {
          for (const n of range(Math.ceil(storedBytes / 4)))
            k.write(at(lane, 4 * n * width), k.read(at(row, 4 * n), 4), 4);
          k.advance(row, rowBytes);
          k.advance(lane, 4);
        });
      };
      const move = (section: PackedField['section'], firstInput: number): void => {
        const moves = bitMoves(type, layout, section, firstInput);
        for (const [vector, strip] of stripsAt(k, layout, out).entries()) {
          moveSection(k, strip, section, moves, (n) => k.load(at(turned, 4 * n * width + vector * k.vectorBytes)));
        }
        k.advance(out, layout[section].bytes * width);
      };

      eachInTask(k, frame, width, (firstRow) => {
        const block = k.plus(k.times(firstRow, rowBytes), frame.argument('rows'));
        k.loop(frame.argument('blocks'), 1, () => {
          turn(block);
          move('header', 0);
          for (const record of range(layout.recordsPerHeader)) move('record', record * BLOCK);
          k.advance(block, storedBytes);
        });
      });
    },
  };
}
