/** Where a layer or an optimiser may be saved, and what it may replace. */

import { realpath } from 'node:fs/promises';
import { dirname, sep } from 'node:path';
import { fileURLToPath } from 'node:url';
import { readSafetensors } from '../containers/safetensors.js';
import { CheckpointError, printable } from '../error.js';
import type { ByteSource } from '../sources/files.js';
import { locate } from '../sources/locate.js';
import type { SavedKind } from './note.js';
import { statIfPresent, writeWhole } from './whole-file.js';

async function savedKindOf(path: string): Promise<SavedKind | undefined> {
  const { folder, file } = await locate(await realpath(path));
  try {
    return (await readSafetensors((await folder.open(file as string)) as ByteSource)).note?.kind;
  } catch (error) {
    if (error instanceof CheckpointError) return undefined;
    throw error;
  } finally {
    await folder.close();
  }
}

const DESCRIPTIONS: Record<SavedKind, string> = {
  layer: 'a layer that saveFFN wrote',
  optimizer: 'an optimiser that saveOptimizer wrote',
};

async function checkReplaceable(path: string, kind: SavedKind, overwrite: boolean): Promise<void> {
  const old = statIfPresent(path);
  if (path.endsWith('/') || path.endsWith(sep) || (old && !old.isFile())) {
    throw new RangeError(`path must name a regular file, got ${printable(path)}`);
  }
  if (/\.gguf$/i.test(path)) {
    throw new RangeError(`path must not end in .gguf, since the file is safetensors, got ${printable(path)}`);
  }
  if (!statIfPresent(dirname(path))) {
    throw new RangeError(`path must be in a folder that exists, got ${printable(path)}`);
  }
  if (!old || old.size === 0 || overwrite || (await savedKindOf(path)) === kind) return;
  throw new CheckpointError(
    `${path} exists and is not ${DESCRIPTIONS[kind]}. Choose another path, or pass overwrite: true to replace it.`,
  );
}

/** Replaces only an earlier save of the same kind, unless `overwrite` is set. */
export async function saveFile(
  destination: string | URL,
  { kind, overwrite }: { kind: SavedKind; overwrite: boolean },
  chunks: AsyncIterable<Uint8Array>,
): Promise<void> {
  const path = /^file:\/\//.test(String(destination)) ? fileURLToPath(destination) : String(destination);
  const check = (): Promise<void> => checkReplaceable(path, kind, overwrite);
  await check();
  // Someone else's file may appear while ours is being written.
  await writeWhole(path, chunks, check);
}
