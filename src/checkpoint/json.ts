/** JSON as people save it. */

import { diagnose } from './diagnose.js';
import { CheckpointError } from './error.js';
import { checkLimit, LIMITS } from './limits.js';
import { type ByteSource, readBytes } from './sources/files.js';
import { decodeText } from './text.js';

export type JsonObject = Readonly<Record<string, unknown>>;

export const isObject = (value: unknown): value is JsonObject =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

/** The place of the quote that closes the string which opens at `start`. */
function stringEnd(text: string, start: number): number {
  let at = start + 1;
  while (at < text.length && text[at] !== '"') at += text[at] === '\\' ? 2 : 1;
  return at;
}

/** Checks the limits before any object is made, and quotes NaN and the infinities, which Python writes bare. */
function standardized(label: string, text: string): string {
  const nonFinite = /-?Infinity|NaN/y;
  let [done, copied, values, depth, deepest] = ['', 0, 0, 0, 0];
  for (let at = 0; at < text.length; at++) {
    const character = text[at];
    if (character === '"') at = stringEnd(text, at);
    else if (character === ',') values++;
    else if (character === ']' || character === '}') depth--;
    else if (character === '[' || character === '{') {
      values++;
      deepest = Math.max(deepest, ++depth);
    } else if (character === '-' || character === 'I' || character === 'N') {
      nonFinite.lastIndex = at;
      if (values > LIMITS['JSON values'] || !nonFinite.test(text)) continue;
      done += `${text.slice(copied, at)}"${text.slice(at, nonFinite.lastIndex)}"`;
      copied = nonFinite.lastIndex;
      at = copied - 1;
      values++;
    }
  }
  checkLimit(label, values, 'JSON values');
  checkLimit(label, deepest, 'levels of JSON');
  return done + text.slice(copied);
}

export function parseJson(label: string, bytes: Uint8Array): JsonObject {
  const invalid = (reason: string): CheckpointError =>
    diagnose(label, bytes) ?? new CheckpointError(`${label} is not valid JSON: ${reason}`);
  const text = decodeText(bytes);
  if (text === undefined) throw invalid('it has bytes that are not text in UTF-8. If it is text, save it as UTF-8.');
  const standard = standardized(label, text);
  let value: unknown;
  try {
    value = JSON.parse(standard);
  } catch (cause) {
    throw invalid((cause as Error).message);
  }
  if (!isObject(value)) throw new CheckpointError(`${label} must hold a JSON object`);
  return value;
}

export async function readJson(source: ByteSource): Promise<JsonObject> {
  checkLimit(source.label, source.size, 'bytes of JSON');
  return parseJson(source.label, await readBytes(source, 0, source.size));
}
