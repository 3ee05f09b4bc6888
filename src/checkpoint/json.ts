/** JSON as people save it. */

import { diagnose } from './diagnose.js';
import { CheckpointError } from './error.js';
import { type ByteSource, LARGEST_JSON_BYTES, readBytes } from './sources/files.js';

export type JsonObject = Readonly<Record<string, unknown>>;

export const isObject = (value: unknown): value is JsonObject =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

/** Python writes NaN and the infinities bare, which JSON forbids. Strings are matched so as to be left alone. */
const STRING_OR_NON_FINITE = /"[^"\\]*(?:\\.[^"\\]*)*"|(-?Infinity|NaN)/g;

/** The decoder drops a byte order mark. Windows PowerShell saves text as UTF-16 with one. */
function decode(bytes: Uint8Array): string {
  return new TextDecoder(bytes[0] === 0xff && bytes[1] === 0xfe ? 'utf-16le' : 'utf-8').decode(bytes);
}

export function parseJson(label: string, bytes: Uint8Array): JsonObject {
  let value: unknown;
  try {
    const text = decode(bytes);
    const quoteNonFinite = (match: string, bare?: string): string => (bare ? `"${bare}"` : match);
    value = JSON.parse(/Infinity|NaN/.test(text) ? text.replace(STRING_OR_NON_FINITE, quoteNonFinite) : text);
  } catch (cause) {
    throw diagnose(label, bytes) ?? new CheckpointError(`${label} is not valid JSON: ${(cause as Error).message}`);
  }
  if (!isObject(value)) throw new CheckpointError(`${label} must hold a JSON object`);
  return value;
}

export async function readJson(source: ByteSource): Promise<JsonObject> {
  if (source.size > LARGEST_JSON_BYTES) {
    throw new CheckpointError(`${source.label} has ${source.size} bytes; the limit for JSON is ${LARGEST_JSON_BYTES}`);
  }
  return parseJson(source.label, await readBytes(source, 0, source.size));
}
