/** Argument checks. Each message names the argument, what was expected and what came. */

const MOST_SHOWN = 8;
const LONGEST_SHOWN = 80;
const MISSING = Symbol();

/** Made by a literal, in this realm or another, or with no prototype. */
const isPlain = (value: object): boolean => Object.getPrototypeOf(Object.getPrototypeOf(value) ?? value) === null;

function describeObject(value: object): string {
  const tag = Object.prototype.toString.call(value).slice(8, -1);
  if (tag !== 'Object') return tag;
  if (!isPlain(value)) return value.constructor?.name || tag;
  const keys = Object.keys(value).map((key) => key.slice(0, LONGEST_SHOWN));
  return keys.length > 0 && keys.length <= MOST_SHOWN ? `Object { ${keys.join(', ')} }` : tag;
}

export function describe(value: unknown): string {
  if (value === MISSING) return 'undefined';
  if (typeof value === 'string') return JSON.stringify(value.slice(0, LONGEST_SHOWN));
  if (typeof value === 'function') return 'a function';
  if (typeof value !== 'object' || value === null) return String(value);
  if (!Array.isArray(value) || value.length > MOST_SHOWN) return describeObject(value);
  return `[${value.map((item) => (Array.isArray(item) ? '…' : describe(item))).join(', ')}]`;
}

const notOptions = (name: string, value: unknown, allowed: readonly string[]): TypeError =>
  new TypeError(`${name} must be an object with some of the keys ${allowed.join(', ')}, got ${describe(value)}`);

export function checkKeys(name: string, options: unknown, allowed: readonly string[]): void {
  if (typeof options !== 'object' || options === null || Array.isArray(options) || ArrayBuffer.isView(options)) {
    throw notOptions(name, options, allowed);
  }
  let hasKeys = false;
  for (const key in options) {
    hasKeys = true;
    if (!allowed.includes(key))
      throw new TypeError(`${name} has an unknown key ${describe(key)}; expected ${allowed.join(', ')}`);
  }
  // An optimiser, a Map or a promise has no keys to refuse, and would pass for no options at all.
  if (!hasKeys && !isPlain(options)) throw notOptions(name, options, allowed);
}

/** The checks below let `undefined` through, for options. This makes them refuse it. */
export const required = (value: unknown): unknown => (value === undefined ? MISSING : value);

export function checkChoice(name: string, value: unknown, choices: readonly string[]): void {
  if (value === undefined || choices.includes(value as string)) return;
  throw new TypeError(`${name} must be one of ${choices.join(', ')}, got ${describe(value)}`);
}

export function checkBoolean(name: string, value: unknown): void {
  if (value !== undefined && typeof value !== 'boolean')
    throw new TypeError(`${name} must be a boolean, got ${describe(value)}`);
}

export function checkNumber(name: string, value: unknown, expected: string, fits: (value: number) => boolean): void {
  if (value === undefined) return;
  if (typeof value !== 'number') throw new TypeError(`${name} must be ${expected}, got ${describe(value)}`);
  if (!fits(value)) throw new RangeError(`${name} must be ${expected}, got ${value}`);
}

export function checkInteger(name: string, value: unknown, least: number, most: number): void {
  checkNumber(
    name,
    value,
    `a whole number from ${least} to ${most}`,
    (n) => Number.isInteger(n) && n >= least && n <= most,
  );
}

export function checkPositive(name: string, value: unknown): void {
  checkNumber(name, value, 'a finite number above 0', (n) => n > 0 && Number.isFinite(Math.fround(n)));
}

/** The engine's own getters, which a subclass or a forged object cannot change. */
function intrinsic<T>(key: PropertyKey): (array: unknown) => T {
  const getter = Object.getOwnPropertyDescriptor(Object.getPrototypeOf(Float32Array.prototype), key)?.get as () => T;
  return (array) => getter.call(array);
}

const kindOf = intrinsic<string | undefined>(Symbol.toStringTag);
const bufferOf = intrinsic<ArrayBufferLike>('buffer');
const offsetOf = intrinsic<number>('byteOffset');
export const lengthOf = intrinsic<number>('length');

export const isFloats = (value: unknown): value is Float32Array => kindOf(value) === 'Float32Array';

export function checkFloats(name: string, value: unknown, length?: number): asserts value is Float32Array {
  if (!isFloats(value)) throw new TypeError(`${name} must be a Float32Array, got ${describe(value)}`);
  if (length !== undefined && lengthOf(value) !== length) {
    throw new RangeError(`${name} must have ${length} values, got ${lengthOf(value)}`);
  }
  if (lengthOf(value) > 0) return;
  try {
    Float32Array.prototype.at.call(value, 0);
  } catch {
    throw new TypeError(`${name} must be a usable Float32Array, got one whose buffer was transferred or shrunk`);
  }
}

/** For an array that an async call has already checked. */
export function checkKept(name: string, array: Float32Array, length: number): void {
  if (lengthOf(array) === length) return;
  throw new TypeError(
    `${name} must keep its ${length} values until the call ends, but its buffer was transferred or resized`,
  );
}

export function overlap(a: Float32Array, b: Float32Array): boolean {
  const startsWithin = (inner: Float32Array, outer: Float32Array): boolean =>
    offsetOf(inner) >= offsetOf(outer) && offsetOf(inner) < offsetOf(outer) + 4 * lengthOf(outer);
  return bufferOf(a) === bufferOf(b) && (startsWithin(a, b) || startsWithin(b, a));
}

/** For a result as long as the input of this name, which has been checked. */
export function checkOut(out: Float32Array | undefined, name: string, input: Float32Array): void {
  if (out === undefined) return;
  checkFloats('out', out, lengthOf(input));
  if (overlap(input, out) && offsetOf(input) !== offsetOf(out)) {
    throw new RangeError(`out must be ${name} itself or apart from it, got an array that overlaps part of ${name}`);
  }
}

/** Reads a tensor's fields once, and checks that they agree. */
export function checkTensor(name: string, tensor: unknown): { data: Float32Array; dims: number[] } {
  const { data, dims: given } = (tensor ?? {}) as { data?: unknown; dims?: unknown };
  if (data === undefined || !Array.isArray(given)) {
    throw new TypeError(`${name} must be a tensor { data: Float32Array, dims }, got ${describe(tensor)}`);
  }
  const dims: number[] = [...given];
  if (!dims.every((size) => Number.isSafeInteger(size) && size >= 0)) {
    throw new RangeError(`${name}.dims must be whole numbers from 0, got ${describe(dims)}`);
  }
  checkFloats(
    `${name}.data, with dims ${describe(dims)},`,
    data,
    dims.reduce((a, b) => a * b, 1),
  );
  return { data, dims };
}
