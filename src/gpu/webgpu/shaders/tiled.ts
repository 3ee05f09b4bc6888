/**
 * The product for many tokens, whose cost is arithmetic. A workgroup decodes a record of two strips of 32 outputs
 * into its own memory, beside that of 64 tokens: 16 KiB, which every device has. The strips are the gate's and the up
 * matrix's, or neighbours in a single matrix. A thread keeps four tokens of one quad of each.
 */

import { range } from '../../../compiler/builder.js';
import type { Layout } from '../../../cpu/layout.js';
import { PARTS, QUAD } from '../../panels.js';
import {
  addRecord,
  eachSum,
  type Form,
  inputRow,
  inputType,
  inputVectors,
  matricesOf,
  type Operands,
  type Product,
  productShader,
} from './product.js';
import { type Matrix, partOf } from './weights.js';
import { entryPoint, lines, Statements } from './wgsl.js';

const STRIPS = 2;
const QUADS = 8;
/** One to decode each part of each quad. */
const THREADS = STRIPS * PARTS * QUADS;
const THREAD_TOKENS = 4;
const TOKEN_GROUPS = THREADS / QUADS;
export const TILE_TOKENS = THREAD_TOKENS * TOKEN_GROUPS;

/** Floats are staged as a vector for each input. Codes keep a part in one vector, with its scale and offset in two more. */
const stagedVectors = ({ rounded }: Product): number => (rounded ? 3 : QUAD);

function stage(product: Product, matrix: Matrix): string {
  const s = new Statements();
  const part = partOf(s, matrix, 'stagedQuad', 'record', 'part');
  const staged = product.rounded ? [part.codes(), part.scale(), part.offset()] : part.values();
  const type = inputType(product);
  for (const [i, value] of staged.entries()) {
    if (value) s.write(`weights[${i * THREADS}u + thread] = bitcast<${type}>(${value});`);
  }
  return `{ ${s} }`;
}

const stagedPart =
  (strips: readonly Layout[]): Operands['part'] =>
  (s, strip, part) => {
    const staged = (i: number): string =>
      s.value(`weights[${i * THREADS + strip * PARTS * QUADS}u + ${part} * ${QUADS}u + lane]`);
    return {
      values: () => range(QUAD).map(staged),
      codes: () => staged(0),
      scale: () => s.fromBits(staged(1)),
      offset: () => (strips[strip].offset.length > 0 ? s.fromBits(staged(2)) : undefined),
    };
  };

function main(product: Product): string {
  const matrices = matricesOf(product);
  const paired = matrices.length === STRIPS;
  const vectors = inputVectors(product);
  const staged = TILE_TOKENS * vectors;
  const strips = range(STRIPS).map((n) => product.layouts[paired ? n : 0]);
  const add = addRecord(product, {
    tokens: THREAD_TOKENS,
    strips,
    part: stagedPart(strips),
    input: (token, vector) => `tokens[(tokenGroup + ${token * TOKEN_GROUPS}u) * ${vectors}u + ${vector}]`,
  });
  const [first, second] = matrices.map((matrix) => stage(product, matrix));
  const stageTokens = (i: number): string => `{
    let index = ${i * THREADS}u + thread;
    let row = ${inputRow(product, `firstToken + index / ${vectors}u`)};
    if (index < ${staged}u) {
      tokens[index] = input[row + record * ${vectors}u + index % ${vectors}u];
    }
  }`;
  const finish = paired
    ? 'finish(token, quad, totals[2u * t], totals[2u * t + 1u]);'
    : `for (var n = 0u; n < ${STRIPS}u; n++) { finish(token, quad + n * ${QUADS}u, totals[2u * t + n]); }`;

  return `var<workgroup> weights: array<${inputType(product)}, ${stagedVectors(product) * THREADS}>;
    var<workgroup> tokens: array<${inputType(product)}, ${staged}>;
    ${entryPoint(THREADS)} {
      let lane = thread % ${QUADS}u;
      let tokenGroup = thread / ${QUADS}u;
      let part = tokenGroup % ${PARTS}u;
      let strip = tokenGroup / ${PARTS}u;
      let quad = group.y * ${paired ? QUADS : STRIPS * QUADS}u + lane;
      let stagedQuad = min(quad + strip * ${paired ? 0 : QUADS}u, args.quads - 1u);
      let firstToken = group.x * ${TILE_TOKENS}u;
      ${eachSum(THREAD_TOKENS, STRIPS, (sum) => `var all_${sum} = vec4f();`)}
      for (var slice = 0u; slice < args.slices; slice++) {
        ${eachSum(THREAD_TOKENS, STRIPS, (sum) => `var ${sum} = vec4f();`)}
        for (var record = slice; record < args.records; record += args.slices) {
          ${paired ? `if (strip == 0u) ${first} else ${second}` : first}
          ${lines(Math.ceil(staged / THREADS), stageTokens)}
          workgroupBarrier();
          ${add}
          workgroupBarrier();
        }
        ${eachSum(THREAD_TOKENS, STRIPS, (sum) => `all_${sum} += ${sum};`)}
      }
      let totals = array(${eachSum(THREAD_TOKENS, STRIPS, (sum) => `all_${sum},`)});
      for (var t = 0u; t < ${THREAD_TOKENS}u; t++) {
        let token = firstToken + t * ${TOKEN_GROUPS}u + tokenGroup;
        ${finish}
      }
    }`;
}

export function tiledForm(product: Product): Form {
  const shader = productShader(product, 'tiled', () => main(product));
  return { shader, tokens: TILE_TOKENS, outputs: (QUAD * QUADS * STRIPS) / product.layouts.length };
}
