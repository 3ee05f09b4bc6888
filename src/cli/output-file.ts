/** Where a result may be written, and writing it whole. */

import { randomUUID } from 'node:crypto';
import { statSync } from 'node:fs';
import { realpath, rename, rm, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { isNpy } from './npy.js';

/**
 * Returns the path to write. Only an earlier result is replaced: that one rule protects every file of a
 * checkpoint, its shards and config too, under any name.
 */
export async function resolveOutput(output: string, input?: string): Promise<string> {
  const refuse = (reason: string): RangeError => new RangeError(`--output ${output} ${reason}. Choose another path.`);
  const existing = statSync(output, { bigint: true, throwIfNoEntry: false });
  if (!existing) {
    if (!statSync(dirname(output), { throwIfNoEntry: false })) throw refuse('is in a folder that does not exist');
    return output;
  }
  const source = input === undefined ? undefined : statSync(input, { bigint: true });
  if (source?.dev === existing.dev && source.ino === existing.ino) throw refuse('is the input');
  if (!existing.isFile() || (existing.size > 0 && !(await isNpy(output))))
    throw refuse('exists and is not a .npy file');
  return realpath(output);
}

/** A reader sees the old file or all of the new one, even if the disk fills or the process is stopped. */
export async function writeWhole(path: string, parts: Iterable<Uint8Array>): Promise<void> {
  const partial = `${path}.${randomUUID().slice(0, 8)}.partial`;
  try {
    await writeFile(partial, parts);
    await rename(partial, path);
  } finally {
    await rm(partial, { force: true });
  }
}
