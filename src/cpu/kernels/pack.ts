/** Moves the bits of stored rows into panels. The moves are derived from the type's description and its layout. */

import { at, type Builder, bits, range } from '../../compiler/builder.js';
import type { Int, Vector } from '../../compiler/ir.js';
import { type BitRun, type TypeName, weightTypes } from '../../formats/types.js';
import { BLOCK, type Layout, layoutOf, PANEL_VECTORS, type PackedField } from '../layout.js';
import { type ConvertibleType, convertRecords } from './convert.js';
import { eachInTask, type Kernel } from './kernel.js';
import { panelWidth, type Strip, stripsAt } from './panel.js';
import { transposeLanes } from './transpose.js';

/** The kernel reads whole vectors, so up to this much past the last row. */
export const PACK_OVERREAD = 64;

const NAMES = ['rows', 'rowBytes', 'blocks', 'panels', 'outputBytes'] as const;

/** Offsets into a thread's scratch: one block of each output as stored, as packed, and as floats. */
const [STORED, PACKED, WIDENED] = [0, 1 << 14, 1 << 15];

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

/** Lays word n of each row's block across the lanes of row n of `to`. */
function gatherRows(k: Builder, block: Int, rowBytes: Int, bytes: number, to: Int): void {
  const { vectorBytes } = k;
  k.loop(bytes, vectorBytes, (offset) => {
    const row = k.plus(block, offset);
    const corner = k.plus(k.times(offset, panelWidth(k)), to);
    k.loop(PANEL_VECTORS, 1, () => {
      const words = transposeLanes(k, () => {
        const loaded = k.load(at(row));
        k.advance(row, rowBytes);
        return loaded;
      });
      for (const [n, word] of words.entries()) k.store(at(corner, PANEL_VECTORS * n * vectorBytes), word);
      k.advance(corner, vectorBytes);
    });
  });
}

/** The same for floats that have a row for each input, and so lie across the lanes already. */
function gatherColumns(k: Builder, block: Int, rowBytes: Int, valueBytes: number, to: Int): void {
  const [row, word] = [k.int(block), k.int(to)];
  const nextRow = (): Vector[] => {
    const offsets = range(PANEL_VECTORS).map((vector) => vector * k.target.lanes * valueBytes);
    const values = offsets.map((offset) => k.load(at(row, offset), valueBytes === 4 ? 'load' : 'loadShorts'));
    k.advance(row, rowBytes);
    return values;
  };
  k.loop(BLOCK * valueBytes, 4, () => {
    const [low, high] = [nextRow(), valueBytes === 2 && nextRow()];
    for (const [n, value] of low.entries()) {
      k.store(at(word, n * k.vectorBytes), high ? k.or(value, k.shift('shiftLeft', high[n], 16)) : value);
    }
    k.advance(word, PANEL_VECTORS * k.vectorBytes);
  });
}

/**
 * Packs the task's outputs, and converts them if there is a `dtype`. Each has `blocks` times the inputs of a header, or
 * of a record if the type has no header. `rows` has a row for each output, or if `isTransposed` for each input.
 */
export function packKernel(
  type: TypeName,
  dtype?: ConvertibleType,
  isTransposed = false,
): Kernel<(typeof NAMES)[number]> {
  const layout = layoutOf(type);
  const { blockSize, blockBytes } = weightTypes[type];
  const storedBytes = (layout.recordsPerHeader * BLOCK * blockBytes) / blockSize;
  return {
    key: `pack ${isTransposed ? 'transposed ' : ''}${type} as ${dtype ?? type}`,
    names: NAMES,
    build(k, frame) {
      const width = panelWidth(k);
      const rowBytes = (): Int => frame.argument('rowBytes');
      const scratch = (offset: number): Int => k.plus(frame.scratch(), offset);

      // Once the words lie across the lanes, all is vector work.
      const moveBlock = (to: Int): void => {
        const stored = scratch(STORED);
        const move = (section: PackedField['section'], firstInput: number): void => {
          const moves = bitMoves(type, layout, section, firstInput);
          for (const [vector, strip] of stripsAt(k, layout, to).entries()) {
            moveSection(k, strip, section, moves, (n) => k.load(at(stored, 4 * n * width + vector * k.vectorBytes)));
          }
          k.advance(to, layout[section].bytes * width);
        };
        move('header', 0);
        for (const record of range(layout.recordsPerHeader)) move('record', record * BLOCK);
      };

      eachInTask(k, frame, width, (output) => {
        const block = k.plus(k.times(output, isTransposed ? blockBytes : rowBytes()), frame.argument('rows'));
        const out = k.plus(k.times(output, frame.argument('outputBytes')), frame.argument('panels'));
        const packBlock = (): void => {
          if (isTransposed) gatherColumns(k, block, rowBytes(), blockBytes, scratch(STORED));
          else gatherRows(k, block, rowBytes(), storedBytes, scratch(STORED));
          k.advance(block, isTransposed ? k.times(rowBytes(), BLOCK) : storedBytes);
          moveBlock(dtype ? scratch(PACKED) : out);
          if (!dtype) return;
          const from = { layout, pointer: scratch(PACKED) };
          convertRecords(k, from, dtype, out, layout.recordsPerHeader, () => scratch(WIDENED));
        };
        k.loop(() => frame.argument('blocks'), 1, packBlock);
      });
    },
  };
}
