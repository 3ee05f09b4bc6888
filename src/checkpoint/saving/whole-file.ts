/** Files that are written whole or not at all. */

import { randomUUID } from 'node:crypto';
import { constants, lstatSync, statSync } from 'node:fs';
import { access, lstat, open, readdir, readlink, realpath, rename, rm, writeFile } from 'node:fs/promises';
import { basename, dirname, isAbsolute, join, sep } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

/** Leaves room for a suffix within the 255 bytes that a name may have. */
const LONGEST_STEM = 50;
const LONGEST_WAIT_MS = 3000;
const PARTIAL_NAME = /^(.*)\.[0-9a-f]{8}\.partial$/s;
/** A partial file that has not been written to for this long is a killed process's. */
const ABANDONED_AFTER_MS = 3_600_000;

export const statIfPresent = (path: string) => statSync(path, { throwIfNoEntry: false });

/** The file that a path stands for, though it may not exist yet. To rename onto a link would replace the link. */
async function followLinks(path: string): Promise<string> {
  if (statIfPresent(path)) return realpath(path);
  const folder = await realpath(dirname(path));
  if (!lstatSync(path, { throwIfNoEntry: false })) return join(folder, basename(path));
  const target = await readlink(path);
  return followLinks(isAbsolute(target) ? target : folder + sep + target);
}

/** Windows refuses while anyone has either file open, as a reader or a virus scanner may for a moment. */
async function renameOver(from: string, to: string, wait = 10): Promise<void> {
  try {
    await rename(from, to);
  } catch (error) {
    const isOpen = /^(EPERM|EBUSY|EACCES)$/.test(`${(error as NodeJS.ErrnoException).code}`);
    if (process.platform !== 'win32' || !isOpen || wait > LONGEST_WAIT_MS) throw error;
    await sleep(wait);
    await renameOver(from, to, 2 * wait);
  }
}

async function removeAbandoned(folder: string, stem: string): Promise<void> {
  for (const name of await readdir(folder)) {
    if (PARTIAL_NAME.exec(name)?.[1] !== stem) continue;
    const path = join(folder, name);
    if (Date.now() - (await lstat(path)).mtimeMs > ABANDONED_AFTER_MS) await rm(path);
  }
}

/**
 * A reader sees the old file or all of the new one, even if the disk fills, the process is killed or the power fails.
 * `beforeReplacing` may throw to keep the old one.
 */
export async function writeWhole(
  path: string,
  chunks: Iterable<Uint8Array> | AsyncIterable<Uint8Array>,
  beforeReplacing?: () => Promise<void>,
): Promise<void> {
  const target = await followLinks(path);
  const old = statIfPresent(target);
  // Renaming takes no notice of a file's being read-only.
  if (old) await access(target, constants.W_OK);
  const stem = [...basename(target)].slice(0, LONGEST_STEM).join('');
  // They may be what fills the disk, but a folder that cannot be tidied can still be saved to.
  await removeAbandoned(dirname(target), stem).catch(() => {});
  const partial = join(dirname(target), `${stem}.${randomUUID().slice(0, 8)}.partial`);
  const file = await open(partial, 'wx', old?.mode);
  try {
    try {
      // The umask has cut the mode that it was opened with. Some file systems have no modes, and refuse.
      if (old) await file.chmod(old.mode).catch(() => {});
      await writeFile(file, chunks);
      await file.sync();
    } finally {
      await file.close();
    }
    await beforeReplacing?.();
    await renameOver(partial, target);
  } finally {
    await rm(partial, { force: true });
  }
}
