/** `hf:owner/name[@revision][/file]`: the local cache where it has the model, else the Hub. */

import { CheckpointError, quote } from '../error.js';
import { isObject, parseJson } from '../json.js';
import { checkpointsAmong, type Folder, type Location, USUAL_FILES } from './files.js';
import { environment, hubEndpoint, refusal, request, UnreachableError } from './http.js';
import type { Snapshot } from './local.js';
import { encodePath, remoteFolder } from './remote.js';

const HUB_NAME = /^hf:(?:\/\/)?(\w[\w.-]*\/\w[\w.-]*)(?:@(\w[\w.-]*))?(?:\/(.*))?$/;

function hubFolder(repository: string, revision: string, signal?: AbortSignal): Folder {
  async function list(): Promise<string[]> {
    const url = new URL(`api/models/${repository}/revision/${revision}`, hubEndpoint());
    const { status, body } = await request(url, {}, signal);
    if (status !== 200) throw refusal(url, status);
    const { siblings } = parseJson(`the file list of hf:${repository}`, body);
    return Array.isArray(siblings) ? siblings.filter(isObject).map(({ rfilename }) => String(rfilename)) : [];
  }
  const base = new URL(`${encodePath(repository)}/resolve/${revision}/`, hubEndpoint());
  return { ...remoteFolder(base, signal), label: `hf:${repository}`, list };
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
      if (error instanceof UnreachableError && /(^|\/)config\.json$/.test(name)) return undefined;
      throw error;
    });
  }
  return { ...remote, open, close: snapshot.folder.close };
}

export async function locateOnHub(source: string, signal?: AbortSignal): Promise<Location> {
  const [, repository, revision = 'main', path] = HUB_NAME.exec(source) ?? [];
  if (!repository || path?.split(/[/\\]/).includes('..')) {
    throw new TypeError(`source must have the form 'hf:owner/name[@revision][/file]', got ${quote(source)}`);
  }
  const { cachedSnapshot } = await import('./local.js');
  const snapshot = await cachedSnapshot(repository, revision);
  const file = snapshot && (await cachedFile(snapshot, path));
  if (/^(1|true|yes|on)$/i.test(environment('HF_HUB_OFFLINE') ?? '')) {
    if (snapshot && (file || !path)) return { folder: snapshot.folder, file };
    throw new CheckpointError(`${quote(source)} is not in the Hugging Face cache, and HF_HUB_OFFLINE is set`);
  }
  if (snapshot && file) return { folder: completed(snapshot, hubFolder(repository, snapshot.commit, signal)), file };
  return { folder: hubFolder(repository, revision, signal), file: path || undefined };
}
