/** Finding a thread's four outputs in a matrix's panels. Positions count 16-byte vectors. */

import { range } from '../../../compiler/builder.js';
import { bytesPerOutput, type Layout } from '../../../cpu/layout.js';
import { type Fetch, Part } from '../../decode.js';
import { BIAS_BYTES, PANEL, PARTS, QUAD } from '../../panels.js';
import type { Index, Statements } from './wgsl.js';

const QUADS_PER_PANEL = PANEL / QUAD;

/** The buffer `name`, which is an array of vec4u, in a shader with `args.records`. */
export interface Matrix {
  readonly name: string;
  readonly layout: Layout;
}

/** Where the panel with a quad of outputs starts. */
function panelOf(s: Statements, { layout }: Matrix, quad: string): string {
  const { recordsPerHeader } = layout;
  const stride = `${BIAS_BYTES}u + args.records / ${recordsPerHeader}u * ${bytesPerOutput(layout, recordsPerHeader)}u`;
  return s.value(`${quad} / ${QUADS_PER_PANEL}u * (${stride})`);
}

export const biasOf = (s: Statements, matrix: Matrix, quad: string): string =>
  s.fromBits(s.value(`${matrix.name}[${panelOf(s, matrix, quad)} + ${quad} % ${QUADS_PER_PANEL}u]`));

/** One of `values`, by a part that may be known only to the thread. Takes integer operations, and no memory. */
function pick(values: readonly number[], part: Index): Index {
  if (typeof part === 'number') return values[part];
  const [first, second] = values;
  if (values.every((value) => value === first)) return first;
  if (second > first && values.every((value, i) => value === first + i * (second - first))) {
    return `(${first}u + ${second - first}u * ${part})`;
  }
  const [low, high] = [0, 4].map((at) => values.slice(at, at + 4).reduceRight((all, value) => 256 * all + value));
  return `extractBits(select(${high}u, ${low}u, ${part} < 4u), 8u * (${part} % 4u), 8u)`;
}

/** A part of a record, for the outputs of `quad`. */
export function partOf(s: Statements, matrix: Matrix, quad: string, record: string, part: Index): Part<string, string> {
  const { name, layout } = matrix;
  const { recordsPerHeader } = layout;
  const lane = s.value(`${quad} % ${QUADS_PER_PANEL}u`);
  const span = bytesPerOutput(layout, recordsPerHeader);
  const header = s.value(`${panelOf(s, matrix, quad)} + ${BIAS_BYTES}u + ${record} / ${recordsPerHeader}u * ${span}u`);
  const starts = {
    header,
    record: s.value(`${header} + ${layout.header.bytes}u + ${record} % ${recordsPerHeader}u * ${layout.record.bytes}u`),
  };

  const fetch: Fetch<string> = (section, position) => {
    const positions = range(PARTS).map((i) => position(QUAD * i));
    const [rows, bits] = [positions.map((at) => at >> 5), positions.map((at) => at & 31)];
    const row = `${starts[section]} + ${QUADS_PER_PANEL}u * ${pick(rows, part)}`;
    if (4 * rows[0] + 4 <= layout[section].bytes)
      return s.shiftRight(s.value(`${name}[${row} + ${lane}]`), pick(bits, part));
    // A vector of shorts serves two quads.
    const both = s.value(`${name}[${row} + ${lane} / 2u]`);
    const shorts = s.value(`select(${both}.xxyy, ${both}.zzww, ${lane} % 2u == 1u) >> vec4u(0, 16, 0, 16)`);
    return s.shiftRight(shorts, pick(bits, part));
  };
  return new Part(s, layout, fetch);
}
