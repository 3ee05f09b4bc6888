/** What the readers need of a place that holds a checkpoint, wherever it is. */

import { CheckpointError, quote } from '../error.js';

/** A run of bytes, from `start` up to but not including `end`. */
export interface Extent {
  readonly start: number;
  readonly end: number;
}

export interface ByteSource {
  /** For messages. It holds no credentials. */
  readonly label: string;
  readonly size: number;
  /** Fills `into`. A source with costly requests may read ahead, but only inside `within`. */
  read(offset: number, into: Uint8Array, within?: Extent): Promise<void>;
}

export interface Folder {
  readonly label: string;
  /** Undefined if there is no such file. */
  open(name: string): Promise<ByteSource | undefined>;
  /** Empty where the folder cannot be listed. */
  list(): Promise<string[]>;
  close(): Promise<void>;
}

export interface Location {
  readonly folder: Folder;
  /** The file that was asked for, unless the folder was. */
  readonly file?: string;
}

/** The files that stand for a whole model, in order of preference. */
export const USUAL_FILES = ['model.safetensors', 'model.safetensors.index.json'];

/** `model-00002-of-00005.gguf` */
export const PART_NAME = /^(.*)-(\d+)-of-(\d+)\.(gguf|safetensors)$/;

/** One file for each checkpoint in a folder's listing. */
export function checkpointsAmong(files: readonly string[]): string[] {
  // macOS leaves a hidden twin of each file on other file systems.
  const names = files.filter((name) => /^(?!\.).*\.(gguf|safetensors|safetensors\.index\.json)$/.test(name)).sort();
  const modelOf = (name: string): string => name.replace(PART_NAME, '$1.$4').replace(/\.index\.json$/, '');
  const all = [...new Map(names.map((name) => [modelOf(name), name])).values()];
  // GGUF's naming convention marks the files that only accompany a model.
  const models = all.filter((name) => !/^(mmproj|mtp)-.*\.gguf$/.test(name));
  return models.length > 0 ? models : all;
}

export function memorySource(label: string, bytes: Uint8Array): ByteSource {
  const size = bytes.length;
  async function read(offset: number, into: Uint8Array): Promise<void> {
    if (bytes.length < size) throw new CheckpointError(`${label} was transferred or shrunk while it was being read`);
    into.set(bytes.subarray(offset, offset + into.length));
  }
  return { label, size, read };
}

export function blobSource(label: string, blob: Blob): ByteSource {
  async function read(offset: number, into: Uint8Array): Promise<void> {
    const piece = blob.slice(offset, offset + into.length);
    const bytes = await piece.arrayBuffer().catch((cause) => {
      throw new CheckpointError(`cannot read ${label}, which may have changed since it was picked`, { cause });
    });
    into.set(new Uint8Array(bytes));
  }
  return { label, size: blob.size, read };
}

/** A file with nothing beside it. */
export function alone(source: ByteSource): Location {
  const folder: Folder = {
    label: source.label,
    open: async (name) => (name === source.label ? source : undefined),
    list: async () => [source.label],
    close: async () => {},
  };
  return { folder, file: source.label };
}

/** The files that a visitor has picked or dropped, as a folder. Those of a picked folder keep their paths within it. */
export function together(files: readonly File[]): Location {
  const byName = new Map<string, File>();
  for (const file of files) {
    const name = file.webkitRelativePath?.replace(/^[^/]*\//, '') || file.name;
    if (byName.has(name)) throw new TypeError(`source must have files of different names, got two of ${quote(name)}`);
    byName.set(name, file);
  }
  const folder: Folder = {
    label: 'the given files',
    async open(name) {
      const file = byName.get(name);
      return file && blobSource(name, file);
    },
    list: async () => [...byName.keys()].filter((name) => !name.includes('/')),
    close: async () => {},
  };
  return { folder, file: files.length === 1 ? [...byName.keys()][0] : undefined };
}

export function cutOff(source: ByteSource, needed: number): CheckpointError {
  return new CheckpointError(
    `${source.label} is cut off or corrupt: it has ${source.size} bytes, and its header calls for at least ${needed}. ` +
      'Download it again.',
  );
}

export async function readBytes(source: ByteSource, offset: number, length: number): Promise<Uint8Array> {
  if (offset + length > source.size) throw cutOff(source, offset + length);
  const bytes = new Uint8Array(length);
  await source.read(offset, bytes);
  return bytes;
}
