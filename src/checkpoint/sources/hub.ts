/** `hf:owner/name[@revision][/file]`: the local cache where it has the model, else the Hub. */

import { CheckpointError, quote } from '../error.js';
import { isObject, parseJson } from '../json.js';
import { hubEndpoint, isSwitchedOn } from './access.js';
import { checkpointsAmong, type Folder, type Location, USUAL_FILES } from './files.js';
import { refusal, request, UnreachableError } from './http.js';
import type { Snapshot } from './local.js';
import { decodePart, encodePath, remoteFolder } from './remote.js';

/** A pull request's revision has slashes. Any other writes them as %2F. */
const HUB_NAME =
  /^hf:(?:\/\/(?:models\/)?)?(\w[\w.-]*\/\w[\w.-]*)(?:@(refs\/pr\/\d+|refs\/convert\/[\w.-]+|[^/]+))?(?:\/(.*))?$/;

const descriptionUrl = (repository: string, revision: string): URL =>
  new URL(`api/models/${repository}/revision/${encodeURIComponent(revision)}`, hubEndpoint());

/** A branch may move during a load, and files of two commits would make a wrong model. */
async function pinned(repository: string, revision: string, signal?: AbortSignal): Promise<string> {
  const reply = await request(descriptionUrl(repository, revision), {}, signal);
  // A mirror may serve files alone. Any other refusal comes again, with the first file.
  if (reply.status !== 200) return revision;
  const { sha } = parseJson(`the description of hf:${repository}`, reply.body);
  return typeof sha === 'string' ? sha : revision;
}

/** `under` is a folder of the repository with its last slash, or empty. */
function hubFolder(repository: string, revision: string, under: string, signal?: AbortSignal): Folder {
  async function list(): Promise<string[]> {
    const url = descriptionUrl(repository, revision);
    const reply = await request(url, {}, signal);
    if (reply.status !== 200) throw refusal(url, reply);
    const { siblings } = parseJson(`the file list of hf:${repository}`, reply.body);
    const paths = Array.isArray(siblings) ? siblings.filter(isObject).map(({ rfilename }) => rfilename) : [];
    return paths.flatMap((path) =>
      typeof path === 'string' && path.startsWith(under) ? path.slice(under.length) : [],
    );
  }
  const base = new URL(`${repository}/resolve/${encodeURIComponent(revision)}/${encodePath(under)}`, hubEndpoint());
  return { ...remoteFolder(base, signal), label: `hf:${repository}${under && `/${under.slice(0, -1)}`}`, list };
}

/** The file that was asked for, or else the one that stands for the model, if the snapshot has it. */
async function cachedFile({ folder }: Snapshot, path?: string): Promise<string | undefined> {
  for (const file of path ? [path] : USUAL_FILES) if (await folder.open(file)) return file;
  const files = path ? [] : checkpointsAmong(await folder.list());
  return files.length === 1 ? files[0] : undefined;
}

/** What the snapshot lacks comes from `remote`, which is at the same commit so that the files belong together. */
function completed(snapshot: Snapshot, remote: Folder): Folder {
  async function open(name: string): ReturnType<Folder['open']> {
    const cached = await snapshot.folder.open(name);
    if (cached || (await snapshot.isKnownAbsent(name))) return cached;
    return remote.open(name).catch((error) => {
      // With no network we cannot learn that a model has no config. One that needs it is refused later.
      if (error instanceof UnreachableError && /(^|\/)(generation_)?config\.json$/.test(name)) return undefined;
      throw error;
    });
  }
  return { ...remote, open, close: snapshot.folder.close };
}

export async function locateOnHub(source: string, signal?: AbortSignal): Promise<Location> {
  const [, repository, written = 'main', inside = ''] = HUB_NAME.exec(source) ?? [];
  const revision = decodePart(written);
  const leaves = `${revision}/${inside}`.split(/[/\\]/).includes('..');
  if (!repository || leaves || /^(datasets|spaces|buckets)\//.test(repository)) {
    throw new TypeError(`source must be a model, as 'hf:owner/name[@revision][/file]', got ${quote(source)}`);
  }
  const [under, path] = inside.endsWith('/') ? [inside, undefined] : ['', inside || undefined];
  const { cachedSnapshot } = await import('./local.js');
  const snapshot = await cachedSnapshot(repository, revision, under);
  const file = snapshot && (await cachedFile(snapshot, path));
  if (isSwitchedOn('HF_HUB_OFFLINE', 'TRANSFORMERS_OFFLINE')) {
    if (snapshot && (file || !path)) return { folder: snapshot.folder, file };
    throw new CheckpointError(
      `${quote(source)} is not in the Hugging Face cache, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set`,
    );
  }
  if (!snapshot || !file) {
    return { folder: hubFolder(repository, await pinned(repository, revision, signal), under, signal), file: path };
  }
  return { folder: completed(snapshot, hubFolder(repository, snapshot.commit, under, signal)), file };
}
