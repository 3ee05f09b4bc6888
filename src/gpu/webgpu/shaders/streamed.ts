/**
 * The product for few tokens, whose cost is reading the weights. A thread takes one slice of four outputs, and decodes
 * it in registers. The slices then meet in workgroup memory.
 */

import { range } from '../../../compiler/builder.js';
import { QUAD } from '../../panels.js';
import { MOST_SLICES } from '../../split.js';
import {
  addRecord,
  eachSum,
  type Form,
  inputRow,
  inputVectors,
  matricesOf,
  type Product,
  productShader,
  sumOf,
} from './product.js';
import { partOf } from './weights.js';
import { entryPoint, lines } from './wgsl.js';

const THREADS = 256;
/** About 128 registers: 64 sums of two matrices, or 32 beside a whole record of codes and tokens. */
const mostTokens = ({ rounded }: Product): number => (rounded ? 4 : 8);
/** The sums that each thread hands over at a time: 8 KiB, so that several workgroups fit a core. */
const HANDED_OVER = 2;

function main(product: Product, height: number): string {
  const matrices = matricesOf(product);
  const strips = matrices.length;
  const add = addRecord(product, {
    tokens: height,
    strips: product.layouts,
    part: (s, strip, part) => partOf(s, matrices[strip], 'quad', 'record', part),
    input: (token, vector) => `input[row${token} + record * ${inputVectors(product)}u + ${vector}]`,
  });
  const together = Math.min(height, HANDED_OVER / strips);
  const handOver = (first: number): string =>
    lines(together * strips, (i) => {
      return `partial[${i * THREADS}u + thread] = ${sumOf(first + Math.floor(i / strips), i % strips)};`;
    });

  return `var<workgroup> partial: array<vec4f, ${together * strips * THREADS}>;
    ${entryPoint(THREADS)} {
      let quads = ${THREADS}u / args.slices;
      let slice = thread / quads;
      let ownQuad = group.y * quads + thread % quads;
      let quad = min(ownQuad, args.quads - 1u);
      let firstToken = group.x * ${height}u;
      ${lines(height, (t) => `let row${t} = ${inputRow(product, `firstToken + ${t}u`)};`)}
      ${eachSum(height, strips, (sum) => `var ${sum} = vec4f();`)}
      for (var record = slice; record < args.records; record += args.slices) {
        ${add}
      }
      for (var first = 0u; first < ${height}u; first += ${together}u) {
        ${lines(height / together, (i) => `if (first == ${i * together}u) { ${handOver(i * together)} }`)}
        workgroupBarrier();
        // Each of a quad's first threads finishes one token.
        if (slice < ${together}u) {
          ${lines(strips, (n) => `var total${n} = vec4f();`)}
          for (var other = thread % quads; other < ${THREADS}u; other += quads) {
            ${lines(strips, (n) => `total${n} += partial[(slice * ${strips}u + ${n}u) * ${THREADS}u + other];`)}
          }
          finish(firstToken + first + slice, ownQuad, ${range(strips).map((n) => `total${n}`)});
        }
        workgroupBarrier();
      }
    }`;
}

export function streamedForm(product: Product, tokens: number, slices: number): Form {
  const height = Math.min(mostTokens(product), 2 ** Math.ceil(Math.log2(tokens)));
  const shader = productShader(product, `streamed ${height}`, () => main(product, height));
  return { shader, tokens: height, outputs: (QUAD * THREADS) / slices };
}

/** The fewest outputs that a workgroup of either form takes. */
export const NARROWEST_WORKGROUP = (QUAD * THREADS) / MOST_SLICES;
