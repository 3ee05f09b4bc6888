/** Files on disk, the Hugging Face cache among them. */

import { type FileHandle, open, readdir, readFile, stat } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { basename, dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { CheckpointError } from '../error.js';
import type { ByteSource, Folder, Location } from './files.js';
import { cacheFolder } from './home.js';

/** Node aborts on a single read of 2 GiB. */
const LARGEST_READ = 2 ** 30;
/** Up to this size, handing a read to another thread costs several times more than the read. */
const LARGEST_DIRECT_READ = 2 ** 18;

/** The result of a file operation, or undefined if its path does not exist. */
async function ifPresent<T>(path: string, operation: Promise<T>): Promise<T | undefined> {
  try {
    return await operation;
  } catch (cause) {
    const { code, message } = cause as NodeJS.ErrnoException;
    if (code === 'ENOENT' || code === 'ENOTDIR') return undefined;
    throw new CheckpointError(`cannot read ${path}: ${message}`, { cause });
  }
}

function fileSource(path: string, handle: FileHandle, size: number): ByteSource {
  // Importing node:fs would load its streams too, which start-up pays for.
  const { readSync }: typeof import('node:fs') = createRequire(import.meta.url)('node:fs');
  async function readSome(position: number, into: Uint8Array): Promise<number> {
    if (into.length <= LARGEST_DIRECT_READ) return readSync(handle.fd, into, 0, into.length, position);
    return (await handle.read(into, 0, into.length, position)).bytesRead;
  }
  async function read(offset: number, into: Uint8Array): Promise<void> {
    for (let done = 0; done < into.length; ) {
      const count = await ifPresent(path, readSome(offset + done, into.subarray(done, done + LARGEST_READ)));
      if (!count) throw new CheckpointError(`${path} was cut off while it was being read`);
      done += count;
    }
  }
  return { label: path, size, read };
}

/** Symbolic links are followed file by file, since a cache's snapshot is a folder of links to nameless blobs. */
function localFolder(directory: string): Folder {
  const handles: FileHandle[] = [];
  return {
    label: directory,
    async open(name) {
      const path = join(directory, name);
      const status = await ifPresent(path, stat(path));
      if (!status) return undefined;
      if (!status.isFile()) throw new CheckpointError(`${path} is not a regular file`);
      const handle = await ifPresent(path, open(path));
      if (!handle) return undefined;
      handles.push(handle);
      // A save may have put another file at the path since `status` was taken.
      return fileSource(path, handle, (await handle.stat()).size);
    },
    list: async () => (await ifPresent(directory, readdir(directory))) ?? [],
    async close() {
      await Promise.all(handles.splice(0).map((handle) => handle.close()));
    },
  };
}

export interface Snapshot {
  readonly folder: Folder;
  readonly commit: string;
  /** Whether the cache has noted that the commit has no such file. */
  isKnownAbsent(name: string): Promise<boolean>;
}

/** The snapshot that a revision names in a cache's `models--owner--name` folder. */
async function snapshotIn(repository: string, revision: string, under = ''): Promise<Snapshot | undefined> {
  const reference = join(repository, 'refs', revision);
  const commit = (await ifPresent(reference, readFile(reference, 'utf8')))?.trim() ?? revision;
  if (!/^([0-9a-f]{40}|[0-9a-f]{64})$/.test(commit)) return undefined;
  async function isKnownAbsent(name: string): Promise<boolean> {
    const note = join(repository, '.no_exist', commit, under, name);
    return (await ifPresent(note, stat(note))) !== undefined;
  }
  return { folder: localFolder(join(repository, 'snapshots', commit, under)), commit, isKnownAbsent };
}

export const cachedSnapshot = (repository: string, revision: string, under: string): Promise<Snapshot | undefined> =>
  snapshotIn(join(cacheFolder(), `models--${repository.replace('/', '--')}`), revision, under);

/** One file, which stays open until `use` settles. */
export async function withFile<T>(path: string, use: (source: ByteSource) => Promise<T>): Promise<T> {
  const folder = localFolder(dirname(path));
  try {
    const source = await folder.open(basename(path));
    if (!source) throw new CheckpointError(`there is no file at ${path}`);
    return await use(source);
  } finally {
    await folder.close();
  }
}

export async function locatePath(source: string | URL, _signal?: AbortSignal): Promise<Location> {
  const path = typeof source === 'string' ? source : fileURLToPath(source);
  const status = await ifPresent(path, stat(path));
  if (!status) {
    const hint = /^\w[\w.-]*\/[\w-]+(\.\d[\w.-]*)?$/.test(path) ? `. For a model on the Hub, pass 'hf:${path}'` : '';
    throw new CheckpointError(`there is no file or folder at ${path}${hint}`);
  }
  if (!status.isDirectory()) return { folder: localFolder(dirname(path)), file: basename(path) };
  return { folder: (await snapshotIn(path, 'main'))?.folder ?? localFolder(path) };
}
