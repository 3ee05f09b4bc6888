/** Gathers a model's files into one set of tensors and settings. */

import { diagnose, PICKLE_NAME, pickleError, TELLING_BYTES } from '../diagnose.js';
import { CheckpointError, corrupt, quote, quoteList } from '../error.js';
import { isObject, type JsonObject, readJson } from '../json.js';
import { checkLimit } from '../limits.js';
import type { Note } from '../saving/note.js';
import {
  type ByteSource,
  checkpointsAmong,
  type Folder,
  type Location,
  PART_NAME,
  readBytes,
  USUAL_FILES,
} from '../sources/files.js';
import { isGguf, readGguf } from './gguf.js';
import { isSafetensors, readSafetensors } from './safetensors.js';
import type { TensorEntry } from './tensor.js';

export type Format = 'safetensors' | 'gguf';

export interface Checkpoint {
  readonly label: string;
  readonly format: Format;
  /** The config.json, or a GGUF file's `architecture` and the keys under it. Empty if there is neither. */
  readonly config: JsonObject;
  readonly names: readonly string[];
  /** In a file that we saved. It stands alone, so a config.json beside it is another model's. */
  readonly note?: Note;
  /** All of a GGUF file's keys. */
  readonly metadata?: ReadonlyMap<string, unknown>;
  /** A JSON file beside the weights, if there is one. */
  json(name: string): Promise<JsonObject | undefined>;
  /** Only the shards that hold these tensors are opened. */
  entries(names: readonly string[]): Promise<TensorEntry[]>;
}

type Tensors = Pick<Checkpoint, 'names' | 'note' | 'entries'>;

const beside = (file: string, name: string): string => file.slice(0, file.lastIndexOf('/') + 1) + name;

async function openRequired(folder: Folder, name: string, role: string): Promise<ByteSource> {
  const source = await folder.open(name);
  if (!source) throw new CheckpointError(`${role} ${quote(name)} is missing from ${folder.label}`);
  return source;
}

async function formatOf(source: ByteSource): Promise<Format> {
  const start = await readBytes(source, 0, Math.min(source.size, TELLING_BYTES));
  if (isGguf(start)) return 'gguf';
  if (isSafetensors(start)) return 'safetensors';
  throw diagnose(source.label, start) ?? new CheckpointError(`${source.label} is neither safetensors nor GGUF`);
}

async function openShard(folder: Folder, name: string, format: Format): Promise<ByteSource> {
  const source = await openRequired(folder, name, 'the shard');
  if ((await formatOf(source)) !== format) throw new CheckpointError(`${source.label} is not a ${format} file`);
  return source;
}

async function chooseFile(folder: Folder): Promise<[name: string, source: ByteSource]> {
  for (const name of USUAL_FILES) {
    const source = await folder.open(name);
    if (source) return [name, source];
  }
  const files = await folder.list();
  const names = checkpointsAmong(files);
  if (names.length === 1) return [names[0], await openRequired(folder, names[0], 'the file')];
  if (names.length > 1) {
    throw new CheckpointError(`${folder.label} holds several checkpoints. Pass one of them: ${quoteList(names)}`);
  }
  const pickle = files.toSorted().find((name) => !name.startsWith('.') && PICKLE_NAME.test(name));
  if (pickle) throw pickleError(`${folder.label}/${pickle}`);
  throw new CheckpointError(`found no .safetensors or .gguf file in ${quote(folder.label)}. Pass the file itself.`);
}

function held(label: string, tensors: readonly TensorEntry[]): Tensors {
  const byName = new Map(tensors.map((tensor) => [tensor.name, tensor]));
  const twice = tensors.find((tensor) => byName.get(tensor.name) !== tensor);
  if (twice) throw corrupt(label, `it has two tensors named ${quote(twice.name)}`);
  return { names: [...byName.keys()], entries: async (names) => names.flatMap((name) => byName.get(name) ?? []) };
}

async function sharded(folder: Folder, file: string, index: ByteSource): Promise<Tensors> {
  const { weight_map: shardOf } = await readJson(index);
  if (!isObject(shardOf)) {
    throw new CheckpointError(`${index.label} is not an index of shards: it has no weight_map. Pass its folder.`);
  }
  for (const shard of new Set(Object.values(shardOf))) {
    if (typeof shard !== 'string' || /[\\:\0]/.test(shard) || shard.split('/').some((part) => /^(\.\.)?$/.test(part))) {
      throw new CheckpointError(`${index.label} names the shard ${quote(shard)}, which is outside its folder`);
    }
    if (PICKLE_NAME.test(shard)) throw pickleError(shard);
  }
  const opened = new Map<string, Map<string, TensorEntry>>();

  async function entry(name: string): Promise<TensorEntry> {
    const shard = beside(file, (shardOf as Record<string, string>)[name]);
    if (!opened.has(shard)) {
      const { tensors } = await readSafetensors(await openShard(folder, shard, 'safetensors'));
      opened.set(shard, new Map(tensors.map((tensor) => [tensor.name, tensor])));
    }
    const tensor = opened.get(shard)?.get(name);
    if (!tensor) throw new CheckpointError(`${index.label} puts ${quote(name)} in ${quote(shard)}, which lacks it`);
    return tensor;
  }

  async function entries(names: readonly string[]): Promise<TensorEntry[]> {
    const found: TensorEntry[] = [];
    for (const name of names) found.push(await entry(name));
    return found;
  }
  return { names: Object.keys(shardOf), entries };
}

async function openSafetensors(folder: Folder, file: string, source: ByteSource): Promise<Tensors> {
  // Meta cuts every matrix across its files, so one of them holds a layer of the right form and the wrong width.
  const slice = /(?:^|\/)consolidated\.(\d\d)\.safetensors$/.exec(file)?.[1];
  if (slice && (slice !== '00' || (await folder.open(beside(file, 'consolidated.01.safetensors'))))) {
    throw new CheckpointError(`${source.label} holds only a slice of each layer. Pass the model's Hugging Face form.`);
  }
  // A layer may reach across shards, so one shard stands for them all.
  const [, stem, , total] = PART_NAME.exec(file) ?? [];
  if (Number(total) > 1) {
    // Some are named like model.safetensors-00001-of-00002.safetensors.
    const indexFile = `${stem.replace(/\.safetensors$/, '')}.safetensors.index.json`;
    return sharded(folder, indexFile, await openRequired(folder, indexFile, "the shards' index"));
  }
  const { tensors, note } = await readSafetensors(source);
  return { ...held(source.label, tensors), note };
}

async function openGguf(
  folder: Folder,
  file: string,
  source: ByteSource,
): Promise<Tensors & Pick<Checkpoint, 'config' | 'metadata'>> {
  const given = await readGguf(source);
  const count = given.metadata.get('split.count');
  let parts = [given];
  if (typeof count === 'number' && count > 1) {
    const [, stem, number, total] = PART_NAME.exec(file) ?? [];
    if (Number(total) !== count) {
      throw new CheckpointError(
        `${source.label} is one of ${count} parts. Pass the path or URL of a part, named like model-00001-of-00002.gguf.`,
      );
    }
    parts = [];
    while (parts.length < count) {
      const name = `${stem}-${String(parts.length + 1).padStart(number.length, '0')}-of-${total}.gguf`;
      const part = name === file ? given : await readGguf(await openShard(folder, name, 'gguf'));
      if (part.metadata.get('split.no') !== parts.length || part.metadata.get('split.count') !== count) {
        throw new CheckpointError(`${quote(name)} in ${folder.label} is not part ${parts.length + 1} of ${count}`);
      }
      parts.push(part);
    }
  }
  const { metadata } = parts[0];
  const architecture = metadata.get('general.architecture');
  const prefix = `${typeof architecture === 'string' ? architecture : ''}.`;
  const settings = [...metadata].flatMap(([key, value]) =>
    key.startsWith(prefix) ? [[key.slice(prefix.length), value]] : [],
  );
  const tensors = parts.flatMap((part) => part.tensors);
  return { ...held(source.label, tensors), metadata, config: { ...Object.fromEntries(settings), architecture } };
}

function withinLimits(checkpoint: Checkpoint): Checkpoint {
  const { label, names, config } = checkpoint;
  checkLimit(label, names.length, 'tensors');
  for (const { length } of names) checkLimit(label, length, "characters in a tensor's name");
  for (const part of [config, config.text_config].filter(isObject)) {
    checkLimit(`the config of ${label}`, Object.keys(part).length, 'settings');
  }
  return checkpoint;
}

export async function openCheckpoint({ folder, file: named }: Location): Promise<Checkpoint> {
  const [file, source] = named ? [named, await openRequired(folder, named, 'the file')] : await chooseFile(folder);
  const { label } = source;
  const isIndex = file.endsWith('.json');
  const format = isIndex ? 'safetensors' : await formatOf(source);
  async function json(name: string): Promise<JsonObject | undefined> {
    const found = await folder.open(beside(file, name));
    return found && readJson(found);
  }
  if (format === 'gguf') return withinLimits({ label, format, json, ...(await openGguf(folder, file, source)) });
  const tensors = await (isIndex ? sharded : openSafetensors)(folder, file, source);
  const config = tensors.note ? undefined : await json('config.json');
  return withinLimits({ label, format, json, ...tensors, config: config ?? {} });
}
