/** Writing WGSL: what every shader declares, and the arithmetic that gates and weight types are written in. */

import { range } from '../../../compiler/builder.js';
import type { WordArithmetic } from '../../decode.js';

export const lines = (count: number, line: (i: number) => string): string => range(count).map(line).join('\n');

/** A number, or an expression of type u32. */
export type Index = number | string;

/** Sizes are arguments and never constants, so that layers of every shape share their pipelines. */
export interface Shader<Name extends string = string> {
  readonly key: string;
  /** The 32-bit fields of `args`. */
  readonly names: readonly Name[];
  source(): string;
}

/** `args` is binding 0, and the buffers follow in order. Only the last is written. */
export function bindings(names: readonly string[], buffers: Record<string, string>): string {
  const entries = Object.entries(buffers);
  return `struct Arguments { ${names.map((name) => `${name}: u32`).join(', ')} }
    @group(0) @binding(0) var<uniform> args: Arguments;
    ${lines(entries.length, (i) => {
      const [name, type] = entries[i];
      const access = i === entries.length - 1 ? 'read_write' : 'read';
      return `@group(0) @binding(${i + 1}) var<storage, ${access}> ${name}: array<${type}>;`;
    })}`;
}

export const entryPoint = (threads: number): string => `@compute @workgroup_size(${threads})
  fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32)`;

/** An expression of type vec4f, or a number for all four lanes. */
type Floats = string | number;

const floats = (x: Floats): string => (typeof x === 'string' ? x : `vec4f(f32(${Math.fround(x).toExponential()}))`);
const words = (x: number): string => `vec4u(0x${(x >>> 0).toString(16)}u)`;

/** Straight-line code on vectors of four outputs. Values are names, and no expression is written twice. */
export class Statements implements WordArithmetic<string, string> {
  private readonly written: string[] = [];
  private readonly names = new Map<string, string>();

  toString = (): string => this.written.join('\n');

  write(statement: string): void {
    this.written.push(statement);
  }

  /** The expression must not depend on anything that is assigned meanwhile. */
  value(expression: string): string {
    let name = this.names.get(expression);
    if (name) return name;
    name = `v${this.names.size}`;
    this.names.set(expression, name);
    this.write(`let ${name} = ${expression};`);
    return name;
  }

  add = (a: Floats, b: Floats): string => this.value(`${floats(a)} + ${floats(b)}`);
  sub = (a: Floats, b: Floats): string => this.value(a === 0 ? `-${floats(b)}` : `${floats(a)} - ${floats(b)}`);
  mul = (a: Floats, b: Floats): string => this.value(`${floats(a)} * ${floats(b)}`);
  div = (a: Floats, b: Floats): string => this.value(`${floats(a)} / ${floats(b)}`);
  fma = (a: Floats, b: Floats, c: Floats): string => this.value(`fma(${floats(a)}, ${floats(b)}, ${floats(c)})`);
  min = (bound: Floats, x: string): string => this.ifLess(bound, x, bound, x);
  max = (bound: Floats, x: string): string => this.ifLess(x, bound, bound, x);
  abs = (x: string): string => this.value(`abs(${x})`);
  ifLess = (a: Floats, b: Floats, then: Floats, otherwise: Floats): string =>
    this.value(`select(${floats(otherwise)}, ${floats(then)}, ${floats(a)} < ${floats(b)})`);
  round = (x: string): string => this.value(`round(${x})`);
  powerOfTwo = (n: string): string => this.value(`bitcast<vec4f>((vec4i(${n}) + 127) << vec4u(23))`);

  and = (a: string, mask: number): string => (mask === 2 ** 32 - 1 ? a : this.value(`${a} & ${words(mask)}`));
  xor = (a: string, mask: number): string => this.value(`${a} ^ ${words(mask)}`);
  or = (a: string, b: string): string => this.value(`${a} | ${b}`);
  shiftLeft = (a: string, count: number): string => (count ? this.value(`${a} << vec4u(${count})`) : a);
  shiftRight = (a: string, count: Index): string => (count ? this.value(`${a} >> vec4u(${count})`) : a);
  fromBits = (a: string): string => this.value(`bitcast<vec4f>(${a})`);
  fromUnsigned = (a: string): string => this.value(`vec4f(${a})`);
  fromSignedByte = (a: string, byte: number): string =>
    this.value(`vec4f(bitcast<vec4i>(${this.shiftLeft(a, 24 - 8 * byte)}) >> vec4u(24))`);

  /** WGSL may flush a subnormal float16, which most scales of Q6_K are. So those are read as integers. */
  fromHalf(a: string): string {
    const normal = this.value(`vec4f(${range(4).map((i) => `unpack2x16float(${a}[${i}]).x`)})`);
    const size = this.mul(this.fromUnsigned(this.and(a, 0x3ff)), 2 ** -24);
    const tiny = this.fromBits(this.or(`bitcast<vec4u>(${size})`, this.shiftLeft(this.and(a, 0x8000), 16)));
    return this.value(`select(${normal}, ${tiny}, ${this.and(a, 0x7c00)} == vec4u())`);
  }

  /** A tree of bitwise choices, one level for each bit of the code: an indexed array would live in slow memory. */
  lookUp(table: readonly number[], bytes: string): string {
    let choices = table.map((entry) => words((entry & 255) * 0x01010101));
    for (let bit = 0; choices.length > 1; bit++) {
      const mask = this.value(`${this.and(this.shiftRight(bytes, bit), 0x01010101)} * 255u`);
      const pairs = range(choices.length / 2).map((i) => choices.slice(2 * i, 2 * i + 2));
      choices = pairs.map(([low, high]) => this.value(`${low} ^ ((${low} ^ ${high}) & ${mask})`));
    }
    return choices[0];
  }
}
