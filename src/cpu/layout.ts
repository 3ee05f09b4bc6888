/**
 * How weights are held. A matrix is cut into panels of two vectors, one output per lane. Along the inputs a panel is
 * a run of records, each for 32 inputs; a type with two levels of scales has a header before every eight of them.
 * Records and headers are 32-bit words followed by 16-bit shorts, and each of those is a row across the panel.
 * Sizes and bit positions here are per output, so that they hold for any vector width.
 */

import { type BitRun, type Field, type TypeName, type WeightType, weightTypes } from '../formats/types.js';

/** Inputs to a record. Activations are rounded, and work is divided, in blocks of the same size. */
export const BLOCK = 32;
export const PANEL_VECTORS = 2;

export const blocksIn = (count: number): number => Math.ceil(count / BLOCK);

export interface Section {
  readonly wordBytes: number;
  readonly bytes: number;
}

/** A stored field in its new place. Signed integers become unsigned ones with a zero. */
export interface PackedField extends Field {
  readonly stored: Field;
  readonly section: 'header' | 'record';
}

export interface Layout {
  readonly name: string;
  readonly header: Section;
  readonly record: Section;
  readonly recordsPerHeader: number;
  readonly element: PackedField;
  readonly scale: readonly PackedField[];
  readonly offset: readonly PackedField[];
  /** For integer elements: after any table, codes run from 0 to `largest`, and `group` of them share a scale. */
  readonly codes?: { readonly zero: number; readonly largest: number; readonly group: number };
}

const widthOf = (field: Field): number => field.bits(0).reduce((sum, [, width]) => sum + width, 0);
const isInteger = ({ encoding }: Field): boolean => encoding === 'unsigned' || encoding === 'signed';

function moved(stored: Field, section: PackedField['section'], bits: Field['bits']): PackedField {
  const unsigned = stored.encoding === 'signed' && { encoding: 'unsigned' as const, zero: 2 ** (widthOf(stored) - 1) };
  return { ...stored, ...unsigned, stored, section, bits };
}

/**
 * Codes are split into planes of 8, 4, 2 or 1 bits. In each, four consecutive codes lie at the same place in the four
 * bytes of a word, so that a shift and a mask give the operand of a byte dot product.
 */
function codeBits(width: number, i: number): BitRun[] {
  const runs: BitRun[] = [];
  let start = 0;
  for (const plane of [8, 4, 2, 1].filter((planeWidth) => width & planeWidth)) {
    const along = (i >> 2) * plane;
    runs.push([start + 32 * (along >> 3) + 8 * (i & 3) + (along & 7), plane]);
    start += BLOCK * plane;
  }
  return runs;
}

function describeCodes(element: PackedField, factors: readonly Field[]): Layout['codes'] {
  const group = Math.min(BLOCK, ...factors.map(({ span }) => span));
  if (!element.table) return { zero: element.zero ?? 0, largest: 2 ** widthOf(element) - 1, group };
  const zero = -Math.min(...element.table);
  return { zero, largest: Math.max(...element.table) + zero, group };
}

function arrange(name: string, type: Pick<WeightType, 'blockSize' | 'element' | 'scale' | 'offset'>): Layout {
  const width = widthOf(type.element);
  const element = moved(type.element, 'record', (i) =>
    isInteger(type.element) ? codeBits(width, i % BLOCK) : [[width * (i % BLOCK), width]],
  );
  const used = { header: 0, record: BLOCK * width };
  // Float16 is widened straight from memory, so it must lie in shorts.
  const wordBits = { header: 0, record: element.encoding === 'f16' ? 0 : used.record };
  const place = (field: Field): PackedField => {
    const section = field.span > BLOCK ? 'header' : 'record';
    const start = used[section];
    const size = 2 ** Math.ceil(Math.log2(widthOf(field)));
    used[section] += size * Math.ceil(BLOCK / field.span);
    if (size === 32) wordBits[section] = used[section];
    return moved(field, section, (i) => [[start + size * Math.floor((i % BLOCK) / field.span), widthOf(field)]]);
  };
  const scale = type.scale.map(place);
  const offset = type.offset.map(place);
  const section = (which: 'header' | 'record'): Section => ({
    wordBytes: wordBits[which] / 8,
    bytes: 2 * Math.ceil(used[which] / 16),
  });
  return {
    name,
    header: section('header'),
    record: section('record'),
    recordsPerHeader: blocksIn(type.blockSize),
    element,
    scale,
    offset,
    codes: isInteger(element) ? describeCodes(element, [...scale, ...offset]) : undefined,
  };
}

const layouts: Partial<Record<TypeName, Layout>> = {};
const flatLayouts: Record<string, Layout> = {};

export function layoutOf(type: TypeName): Layout {
  layouts[type] ??= arrange(type, weightTypes[type]);
  return layouts[type];
}

/** The same codes as whole bytes, with one float32 for each scale and offset: larger, but ready to multiply. */
export function flatLayout({ name, codes, offset }: Layout): Layout {
  const factor: Field = { span: codes?.group ?? BLOCK, bits: () => [[0, 32]], encoding: 'f32' };
  const element: Field = { span: 1, bits: () => [[0, 8]], encoding: 'unsigned' };
  const type = { blockSize: BLOCK, element, scale: [factor], offset: offset.length > 0 ? [factor] : [] };
  flatLayouts[name] ??= { ...arrange(`flat ${name}`, type), codes };
  return flatLayouts[name];
}

/** The bytes that one output needs for this many records. */
export function bytesPerOutput({ header, record, recordsPerHeader }: Layout, records: number): number {
  return Math.ceil(records / recordsPerHeader) * header.bytes + records * record.bytes;
}
