/** Changes the type of packed weights. With one output per lane, quantising needs no work across lanes. */

import { type Builder, bits, range, type Scalar } from '../../compiler/builder.js';
import type { Int, Vector } from '../../compiler/ir.js';
import { BLOCK, type Layout, layoutOf, type PackedField } from '../layout.js';
import type { Kernel } from './kernel.js';
import { eachRecord, panelWidth, type Strip, stripsAt } from './panel.js';
import { toBf16, toF16 } from './rounding.js';

/** Stores a field of every element, or of every group, of a record. */
function fill(k: Builder, strip: Strip, field: PackedField, value: (i: number) => Vector): void {
  const units = new Map<number, number[]>();
  for (let i = 0; i < BLOCK; i += field.span) {
    const [[position]] = field.bits(i);
    const start = position - strip.unit('record', position).bit;
    units.set(start, [...(units.get(start) ?? []), i]);
  }
  for (const [start, inputs] of units) {
    const placed = (i: number): Vector => k.moveBits(value(i), 0, field.bits(i)[0][0] - start);
    strip.store(
      'record',
      start,
      inputs.slice(1).reduce((all, i) => k.or(all, placed(i)), placed(inputs[0])),
    );
  }
}

/** Rewrites a record, with no loss, as float32 or as flat codes. */
function unpackRecord(k: Builder, from: Strip, to: Strip): void {
  const { element, scale, offset, codes } = to.layout;
  if (!codes) {
    fill(k, to, element, (i) => from.value(i));
    return;
  }
  for (let i = 0; i < BLOCK; i += 4) to.store('record', element.bits(i)[0][0], from.codes(i, 4));
  for (const field of scale) fill(k, to, field, (i) => from.scale(i) as Vector);
  for (const field of offset) fill(k, to, field, (i) => from.offset(i) as Vector);
}

function floor(k: Builder, x: Vector): Vector {
  const nearest = k.round(x);
  return k.ifLess(x, nearest, k.sub(nearest, 1), nearest);
}

/** Compared as integers, so that a NaN is the largest and reaches the scale. */
const largestSize = (k: Builder, from: Strip): Vector =>
  range(BLOCK).reduce((all, i) => k.binary('maxInt', all, k.abs(from.value(i))), k.vector(0));

function quantize(k: Builder, from: Strip, to: Strip, scale: Vector, code: (scaled: Vector) => Vector): void {
  const inverse = k.ifLess(0, k.abs(scale), k.div(1, scale), 0);
  const largest = to.layout.codes?.largest as number;
  const bounded = (x: Vector): Vector => k.mask(k.unary('toNearestInt', k.min(largest, x)), largest);
  fill(k, to, to.layout.element, (i) => bounded(code(k.mul(from.value(i), inverse))));
  fill(k, to, to.layout.scale[0], () => toF16(k, scale));
}

/** The types that weights can be converted to. The quantisers round as ggml's reference does, step for step. */
export const encoders = {
  f32: unpackRecord,
  f16: (k, from, to) => fill(k, to, to.layout.element, (i) => toF16(k, from.value(i))),
  bf16: (k, from, to) => fill(k, to, to.layout.element, (i) => toBf16(k, from.value(i))),
  q8_0: (k, from, to) =>
    quantize(k, from, to, k.div(largestSize(k, from), 127), (x) => {
      // Ties go away from zero. The float just under ½ keeps the sum from rounding up to a whole number.
      const size = floor(k, k.add(k.abs(x), 0.5 - 2 ** -25));
      return k.add(k.or(size, k.binary('and', x, bits(0x80000000))), 128);
    }),
  q4_0: (k, from, to) => {
    const extreme = range(BLOCK).reduce((best, i) => {
      const value = from.value(i);
      return k.ifLess(k.abs(best), k.abs(value), value, best);
    }, k.vector(0));
    const scale = k.fma(largestSize(k, from), 0, k.div(extreme, -8));
    quantize(k, from, to, scale, (x) => floor(k, k.add(x, 8.5)));
  },
} satisfies Record<string, (k: Builder, from: Strip, to: Strip) => void>;

export type ConvertibleType = keyof typeof encoders;

/** Rewrites `count` records from one pointer to another, which both end just past them. */
export function rewriteRecords(
  k: Builder,
  from: { layout: Layout; pointer: Int },
  to: { layout: Layout; pointer: Int },
  count: Scalar,
  rewrite = unpackRecord,
): void {
  eachRecord(k, from.layout, [from.pointer], count, (strips) => {
    for (const [i, target] of stripsAt(k, to.layout, to.pointer).entries()) rewrite(k, strips[i], target);
    k.advance(to.pointer, to.layout.record.bytes * panelWidth(k));
  });
}

/** The same into another type. `spare` gives room for a record of float32. */
export function convertRecords(
  k: Builder,
  from: { layout: Layout; pointer: Int },
  type: ConvertibleType,
  to: Int,
  count: Scalar,
  spare: () => Int,
): void {
  rewriteRecords(k, from, { layout: layoutOf(type), pointer: to }, count, (_, strip, target) => {
    // Encoders read their inputs more than once and out of order, so they get them as plain floats.
    const [widened] = stripsAt(k, layoutOf('f32'), spare());
    unpackRecord(k, strip, widened);
    encoders[type](k, widened, target);
  });
}

/** Converts whole panels, which have `records` records in all. */
export function convertKernel(source: Layout, type: ConvertibleType): Kernel<'from' | 'to' | 'records'> {
  return {
    key: `convert ${source.name} to ${type}`,
    names: ['from', 'to', 'records'],
    build(k, frame) {
      const from = { layout: source, pointer: frame.argument('from') };
      convertRecords(k, from, type, frame.argument('to'), frame.argument('records'), frame.scratch);
    },
  };
}
