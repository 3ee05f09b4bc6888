/** What the two forms of a product share: their arguments, the sum over one record, and what becomes of the sums. */

import { range } from '../../../compiler/builder.js';
import { BLOCK, type Layout } from '../../../cpu/layout.js';
import { hiddenValue, type Variant } from '../../../math/gates.js';
import { type Part, zeroOf } from '../../decode.js';
import { PARTS, QUAD } from '../../panels.js';
import { ROUNDED_VECTORS } from './rows.js';
import { biasOf, type Matrix } from './weights.js';
import { bindings, type Index, lines, type Shader, Statements } from './wgsl.js';

export interface Product {
  /** The gate's and the up matrix's, or that of a single matrix. */
  readonly layouts: readonly Layout[];
  /** Whether the input has been rounded to int8. */
  readonly rounded: boolean;
  /** The gate to apply, if the results are hidden values. */
  readonly variant?: Variant;
  readonly residual?: boolean;
}

// biome-ignore format: one line for each topic
const NAMES = [
  'tokens', 'records', 'slices',
  // Where the tokens start in `input` and in `residual`, in vectors, and a row's length in the latter.
  'inputStart', 'residualStart', 'residualStride',
  // A shard has `outputs`, in `quads` with its padding. `columns` are written, and those past `outputs` are zeros.
  'outputs', 'quads', 'columns', 'outputStart', 'outputStride',
  // The bits of floats.
  'beta', 'limit',
] as const;

export type ProductArgument = (typeof NAMES)[number];

/** A shader's way of working, and the tokens and outputs that one of its workgroups takes. */
export interface Form {
  readonly shader: Shader<ProductArgument>;
  readonly tokens: number;
  readonly outputs: number;
}

export const matricesOf = ({ layouts }: Product): Matrix[] =>
  layouts.map((layout, i) => ({ name: `weights${i}`, layout }));

/** The vectors that hold one record of one token. */
export const inputVectors = ({ rounded }: Product): number => (rounded ? ROUNDED_VECTORS : PARTS);
export const inputType = ({ rounded }: Product): string => (rounded ? 'vec4u' : 'vec4f');

/** Where a token's row starts. Tokens past the last repeat it, so that loops need no test. */
export const inputRow = (product: Product, token: string): string =>
  `args.inputStart + min(${token}, args.tokens - 1u) * args.records * ${inputVectors(product)}u`;

/** `finish` takes the sums of one token and one quad, a vector for each matrix, and writes their result. */
function finishFunction(product: Product): string {
  const { variant, residual, layouts } = product;
  const s = new Statements();
  const [z, up] = matricesOf(product).map((matrix, i) => s.add(`sum${i}`, biasOf(s, matrix, 'quad')));
  const [beta, limit] = ['beta', 'limit'].map((name) => s.value(`vec4f(bitcast<f32>(args.${name}))`));
  let result = variant ? hiddenValue(s, variant, { beta, limit }, z, up) : z;
  if (residual) result = s.add(result, 'residual[args.residualStart + token * args.residualStride + quad]');
  return `fn finish(token: u32, quad: u32, ${layouts.map((_, i) => `sum${i}: vec4f`)}) {
    if (token >= args.tokens || quad >= args.quads) { return; }
    ${s}
    let columns = ${QUAD}u * quad + vec4u(0, 1, 2, 3);
    let result = select(vec4f(), ${result}, columns < vec4u(args.outputs));
    let row = args.outputStart + token * args.outputStride;
    ${lines(QUAD, (i) => `if (columns[${i}] < args.columns) { output[row + columns[${i}]] = result[${i}]; }`)}
  }`;
}

export function productShader(product: Product, form: string, main: () => string): Shader<ProductArgument> {
  const { layouts, rounded, variant, residual } = product;
  const key = [form, ...layouts.map(({ name }) => name), rounded && 'int8', variant, residual && 'residual'];
  return {
    key: key.filter(Boolean).join(' '),
    names: NAMES,
    source: () => `${rounded ? 'requires packed_4x8_integer_dot_product;' : ''}
      ${bindings(NAMES, {
        ...Object.fromEntries(matricesOf(product).map(({ name }) => [name, 'vec4u'])),
        input: inputType(product),
        ...(residual && { residual: 'vec4f' }),
        output: 'f32',
      })}
      ${finishFunction(product)}
      ${main()}`,
  };
}

/** One record, from wherever a form keeps it. A strip is a quad of outputs, which has a vector of sums for each token. */
export interface Operands {
  readonly tokens: number;
  readonly strips: readonly Layout[];
  part(s: Statements, strip: number, part: Index): Pick<Part<string, string>, 'values' | 'codes' | 'scale' | 'offset'>;
  /** The expression for one of a token's vectors. */
  input(token: number, vector: Index): string;
}

/** Sums are variables apart, since an array stays in registers only if the compiler unrolls every loop over it. */
export const sumOf = (token: number, strip: number): string => `sum${token}_${strip}`;

/** A statement for each token and strip. */
export const eachSum = (tokens: number, strips: number, line: (sum: string) => string): string =>
  lines(tokens * strips, (i) => line(sumOf(Math.floor(i / strips), i % strips)));

/** From this many tokens on, one part has enough arithmetic to hide a loop, which is eight times less to compile. */
const LOOPED_TOKENS = 4;

function addFloats({ tokens, strips, part: partAt, input }: Operands): string {
  const s = new Statements();
  const looped = tokens >= LOOPED_TOKENS;
  for (const part of looped ? ['step'] : range(PARTS)) {
    for (const n of strips.keys()) {
      const weights = partAt(s, n, part).values();
      for (const t of range(tokens)) {
        const [sum, x] = [sumOf(t, n), s.value(input(t, part))];
        s.write(`${sum} = ${weights.reduce((all, weight, i) => `fma(${weight}, vec4f(${x}[${i}]), ${all})`, sum)};`);
      }
    }
  }
  return looped ? `for (var step = 0u; step < ${PARTS}u; step++) { ${s} }` : `${s}`;
}

/** Each group of inputs that shares a scale is summed in integers, starting from the zero point's correction. */
function addRounded({ tokens, strips, part: partAt, input }: Operands): string {
  const s = new Statements();
  for (const [n, layout] of strips.entries()) {
    const group = layout.codes?.group ?? BLOCK;
    const zero = zeroOf(layout);
    for (const g of range(BLOCK / group)) {
      const parts = range(group / QUAD).map((i) => (g * group) / QUAD + i);
      const codes = parts.map((part) => partAt(s, n, part).codes());
      const [scale, offset] = [partAt(s, n, parts[0]).scale(), partAt(s, n, parts[0]).offset()];
      for (const t of range(tokens)) {
        const [sum, trailer] = [sumOf(t, n), s.value(input(t, ROUNDED_VECTORS - 1))];
        const step = s.value(`bitcast<f32>(${trailer}.x)`);
        const total = s.value(`bitcast<i32>(${trailer}[${group === BLOCK ? 3 : 1 + g}])`);
        const dots = parts.map((part, i) => {
          const x = `${s.value(input(t, part >> 2))}[${part & 3}]`;
          return `vec4i(${range(QUAD).map((lane) => `dot4I8Packed(${codes[i]}[${lane}], ${x})`)})`;
        });
        const integer = s.value([...(zero ? [`vec4i(${-zero} * ${total})`] : []), ...dots].join(' + '));
        s.write(`${sum} = fma(vec4f(${integer}), ${scale} * ${step}, ${sum});`);
        if (offset) s.write(`${sum} = fma(${offset}, vec4f(-${step} * f32(${total})), ${sum});`);
      }
    }
  }
  return `${s}`;
}

/** Adds one record's products to every sum. */
export const addRecord = ({ rounded }: Product, operands: Operands): string =>
  (rounded ? addRounded : addFloats)(operands);
