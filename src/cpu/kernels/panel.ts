/** Reading and writing packed weights from inside a kernel, by their layout. */

import { at, type Builder, bits, range, type Scalar } from '../../compiler/builder.js';
import type { Address, Int, Vector } from '../../compiler/ir.js';
import { BLOCK, type Layout, PANEL_VECTORS, type PackedField } from '../layout.js';
import { widenMinifloat } from './rounding.js';

export const panelWidth = (k: Builder): number => PANEL_VECTORS * k.target.lanes;

type SectionName = PackedField['section'];

/** One vector's worth of outputs, at one record of a panel. */
export class Strip {
  constructor(
    private readonly k: Builder,
    readonly layout: Layout,
    private readonly pointers: Record<SectionName, Int>,
    private readonly vector: number,
  ) {}

  /** The word or short that holds a bit position, and the bit's place in it. */
  unit(section: SectionName, position: number): { address: Address; bit: number; bytes: number } {
    const bytes = position < 8 * this.layout[section].wordBytes ? 4 : 2;
    const bit = position % (8 * bytes);
    const offset = ((position - bit) / 8) * panelWidth(this.k) + this.vector * this.k.target.lanes * bytes;
    return { address: at(this.pointers[section], offset), bit, bytes };
  }

  /** Fills the word or short that holds a bit position. */
  store(section: SectionName, position: number, value: Vector): void {
    const { k } = this;
    const { address, bytes } = this.unit(section, position);
    k.store(address, bytes === 4 ? value : k.unary('narrowShorts', value), bytes * k.target.lanes);
  }

  /** The bits of a field, moved up to bit `to`. `repeat` has a 1 for each place in the word to take a copy from. */
  private extract(field: PackedField, i: number, to = 0, repeat = 1): Vector {
    const { k } = this;
    let next = to;
    return field
      .bits(i)
      .map(([position, width]) => {
        const { address, bit, bytes } = this.unit(field.section, position);
        const value = k.moveBits(k.load(address, bytes === 4 ? 'load' : 'loadShorts'), bit, next);
        const mask = ((2 ** width - 1) * repeat) << next;
        const present = bytes === 4 ? -1 : 0xffff;
        const moved = next > bit ? present << (next - bit) : present >>> (bit - next);
        next += width;
        return (moved & ~mask) === 0 ? value : k.mask(value, mask);
      })
      .reduce((low, high) => k.or(low, high));
  }

  private number(field: PackedField, i: number): Vector {
    const { k } = this;
    const top = (): Vector => this.extract(field, i, 32 - field.bits(i)[0][1]);
    switch (field.encoding) {
      case 'f32':
      case 'bf16':
        return top();
      case 'f16':
        if (k.target.loadHalves) return k.load(this.unit(field.section, field.bits(i)[0][0]).address, 'loadHalves');
        return widenMinifloat(k, top(), 'f16');
      case 'e4m3':
        return widenMinifloat(k, top(), 'e4m3');
      case 'e8m0':
        return this.extract(field, i, 23);
      default:
        return this.integer(this.extract(field, i), field.zero);
    }
  }

  private integer(code: Vector, zero?: number): Vector {
    return this.k.unary('toFloat', zero ? this.k.binary('subInt', code, bits(zero)) : code);
  }

  private product(fields: readonly PackedField[], i: number): Vector | undefined {
    if (fields.length === 0) return undefined;
    const product = fields.map((field) => this.number(field, i)).reduce((a, b) => this.k.mul(a, b));
    const times = fields.reduce((all, field) => all * (field.times ?? 1), 1);
    return times === 1 ? product : this.k.mul(product, times);
  }

  scale = (i: number): Vector | undefined => this.product(this.layout.scale, i);
  offset = (i: number): Vector | undefined => this.product(this.layout.offset, i);

  /** Unsigned codes from input `i` on: four as bytes, or `i` and `i + 2` as shorts, or just the one. */
  codes(i: number, count: 1 | 2 | 4): Vector {
    const { k, layout } = this;
    const repeat = { 1: 1, 2: 0x00010001, 4: 0x01010101 }[count];
    const codes = this.extract(layout.element, i, 0, repeat);
    if (!layout.element.table) return codes;
    const table = Uint8Array.from(layout.element.table, (value) => value + (layout.codes?.zero ?? 0));
    const values = k.binary('lookup', bits(...new Uint32Array(table.buffer)), codes);
    return count === 4 ? values : k.mask(values, 0xff * repeat);
  }

  /** The word that holds input `i`, as it lies. */
  word(i: number): Vector {
    return this.k.load(this.unit('record', this.layout.element.bits(i)[0][0]).address);
  }

  private factors?: { scale?: Vector; offset?: Vector };

  /** The weight of input `i` as a float32. Inputs are asked for in order, and a group's scale is read at its first. */
  value(i: number): Vector {
    const { k, layout } = this;
    if (!this.factors || i % (layout.codes?.group ?? BLOCK) === 0) {
      this.factors = { scale: this.scale(i), offset: this.offset(i) };
    }
    const { scale, offset } = this.factors;
    const element = layout.codes ? this.integer(this.codes(i, 1), layout.codes.zero) : this.number(layout.element, i);
    const scaled = scale ? k.mul(element, scale) : element;
    return offset ? k.sub(scaled, offset) : scaled;
  }
}

export function stripsAt(k: Builder, layout: Layout, record: Int, header = record): Strip[] {
  return range(PANEL_VECTORS).map((vector) => new Strip(k, layout, { record, header }, vector));
}

/** Walks several panels in step through `count` records, and leaves their pointers just past them. */
export function eachRecord(
  k: Builder,
  layout: Layout,
  panels: readonly Int[],
  count: Scalar | (() => Int),
  body: (strips: Strip[]) => void,
): void {
  const advance = (bytes: number): void => {
    for (const panel of panels) k.advance(panel, bytes * panelWidth(k));
  };
  const records = (n: typeof count, headers: readonly Int[]): void =>
    k.loop(n, 1, () => {
      body(panels.flatMap((panel, i) => stripsAt(k, layout, panel, headers[i])));
      advance(layout.record.bytes);
    });
  if (layout.recordsPerHeader === 1) {
    records(count, panels);
    return;
  }
  k.loop(count, layout.recordsPerHeader, () => {
    const headers = panels.map((panel) => k.int(panel));
    advance(layout.header.bytes);
    records(layout.recordsPerHeader, headers);
  });
}
