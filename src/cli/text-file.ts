import { readFile, stat } from 'node:fs/promises';
import { pointerError } from '../checkpoint/diagnose.js';
import { decodeText } from '../checkpoint/text.js';
import { formatBytes } from './print.js';

const LARGEST_TEXT_BYTES = 100e6;

/** The same text however it was saved: a byte order mark is dropped, and every line ends in LF. */
export async function readText(path: string): Promise<string> {
  function explain(cause: NodeJS.ErrnoException): never {
    throw new Error(cause.code === 'ENOENT' ? `there is no text file at ${path}` : `${path}: ${cause.message}`, {
      cause,
    });
  }
  const { size } = await stat(path).catch(explain);
  if (size > LARGEST_TEXT_BYTES) {
    throw new Error(`${path}: expected at most ${formatBytes(LARGEST_TEXT_BYTES)} of text, got ${formatBytes(size)}`);
  }
  const bytes = await readFile(path).catch(explain);
  const pointer = pointerError(path, bytes);
  if (pointer) throw pointer;
  const text = decodeText(bytes);
  if (text === undefined) throw new Error(`${path}: expected text in UTF-8, got other bytes. Save it as UTF-8.`);
  return text.replaceAll('\r\n', '\n').replaceAll('\r', '\n');
}
