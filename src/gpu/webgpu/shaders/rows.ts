/** The shaders around the products. In each, a workgroup's y is its row. */

import { range } from '../../../compiler/builder.js';
import { BLOCK, type Layout } from '../../../cpu/layout.js';
import { PARTS, QUAD } from '../../panels.js';
import { partOf } from './weights.js';
import { bindings, entryPoint, lines, type Shader, Statements } from './wgsl.js';

export const ROW_THREADS = 64;

function shader<Name extends string>(
  key: string,
  names: readonly Name[],
  buffers: Record<string, string>,
  body: () => string,
  directives = '',
): Shader<Name> {
  return { key, names, source: () => [directives, bindings(names, buffers), body()].join('\n') };
}

/** Copies tokens into rows of whole records, a value for each thread. */
export const padShader = shader(
  'pad',
  ['start', 'width', 'stride'],
  { input: 'f32', output: 'f32' },
  () => `${entryPoint(ROW_THREADS)} {
    let column = group.x * ${ROW_THREADS}u + thread;
    let value = input[args.start + group.y * args.width + min(column, args.width - 1u)];
    if (column < args.stride) { output[group.y * args.stride + column] = select(0.0, value, column < args.width); }
  }`,
);

/** A rounded record is 32 bytes, then their step and the sums of their first half, their second half and all. */
export const ROUNDED_VECTORS = 3;

/**
 * Rounds rows to int8, with a step for each record. A thread takes a whole record: WGSL does not say which threads
 * share a subgroup, so sharing one would take barriers.
 */
export const roundShader = shader(
  'round',
  ['start', 'records'],
  { input: 'vec4f', output: 'vec4u' },
  () => {
    const parts = range(PARTS);
    const halves = [parts.slice(0, PARTS / 2), parts.slice(PARTS / 2)];
    const sums = halves.map((half) => `dot(${half.map((i) => `codes${i}`).join(' + ')}, vec4i(1))`);
    return `${entryPoint(ROW_THREADS)} {
      let inRow = group.x * ${ROW_THREADS}u + thread;
      if (inRow >= args.records) { return; }
      let record = group.y * args.records + inRow;
      ${lines(PARTS, (i) => `let x${i} = input[args.start + ${PARTS}u * record + ${i}u];`)}
      // Compared as integers a NaN is the largest, so it reaches the step.
      let sizes = ${parts.map((i) => `bitcast<vec4u>(abs(x${i}))`).reduce((a, b) => `max(${a}, ${b})`)};
      let largest = bitcast<f32>(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)));
      let inverse = 127.0 / max(largest, 0x1p-120);
      ${lines(PARTS, (i) => `let codes${i} = vec4i(round(x${i} * inverse));`)}
      let sums = bitcast<vec2u>(vec2i(${sums}));
      let to = ${ROUNDED_VECTORS}u * record;
      ${lines(2, (i) => `output[to + ${i}u] = vec4u(${halves[i].map((part) => `pack4xI8(codes${part})`)});`)}
      output[to + 2u] = vec4u(bitcast<u32>(largest * (1.0 / 127.0)), sums, sums.x + sums.y);
    }`;
  },
  'requires packed_4x8_integer_dot_product;',
);

/** Scales rows to unit L2 norm in place, a row for each workgroup. The floor under the norm is PyTorch's. */
export const normalizeShader = shader(
  'normalize',
  ['start', 'width'],
  { rows: 'f32' },
  () => `var<workgroup> partial: array<f32, ${ROW_THREADS}>;
  ${entryPoint(ROW_THREADS)} {
    let row = args.start + group.y * args.width;
    var own = 0.0;
    for (var i = thread; i < args.width; i += ${ROW_THREADS}u) { own = fma(rows[row + i], rows[row + i], own); }
    partial[thread] = own;
    workgroupBarrier();
    var squares = 0.0;
    for (var i = 0u; i < ${ROW_THREADS}u; i++) { squares += partial[i]; }
    let inverse = inverseSqrt(select(squares, 1e-24, squares < 1e-24));
    for (var i = thread; i < args.width; i += ${ROW_THREADS}u) { rows[row + i] *= inverse; }
  }`,
);

/** Writes a matrix's weights as float32 rows. Here y is a quad of rows, and a thread takes one part. */
export const widenShader = (layout: Layout): Shader<'firstQuad' | 'records' | 'width'> =>
  shader(`widen ${layout.name}`, ['firstQuad', 'records', 'width'], { weights: 'vec4u', output: 'f32' }, () => {
    const s = new Statements();
    const values = partOf(s, { name: 'weights', layout }, 'quad', 'record', 'part').values();
    const store = (i: number): string => `if (column + ${i}u < args.width) {
      ${lines(QUAD, (lane) => `output[(${QUAD}u * group.y + ${lane}u) * args.width + column + ${i}u] = ${values[i]}[${lane}];`)}
    }`;
    return `${entryPoint(ROW_THREADS)} {
      let column = ${QUAD}u * (group.x * ${ROW_THREADS}u + thread);
      if (column >= args.width) { return; }
      let quad = args.firstQuad + group.y;
      let record = column / ${BLOCK}u;
      let part = thread % ${PARTS}u;
      ${s}
      ${lines(QUAD, store)}
    }`;
  });
