/** `hf:owner/name[@revision][/file]`: the local cache where it has the model, else the Hub. */

import { quote } from '../error.js';
import { isObject, parseJson } from '../json.js';
import { type Folder, type Location, USUAL_FILES } from './files.js';
import { hubEndpoint, refusal, request } from './http.js';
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

export async function locateOnHub(source: string, signal?: AbortSignal): Promise<Location> {
  const [, repository, revision = 'main', path] = HUB_NAME.exec(source) ?? [];
  if (!repository || path?.split(/[/\\]/).includes('..')) {
    throw new TypeError(`source must have the form 'hf:owner/name[@revision][/file]', got ${quote(source)}`);
  }
  const { cachedSnapshot } = await import('./local.js');
  const snapshot = await cachedSnapshot(repository, revision);
  for (const file of path ? [path] : USUAL_FILES) {
    if (!snapshot || !(await snapshot.folder.open(file))) continue;
    // What the snapshot lacks comes from the same commit, so that the files belong together.
    const remote = hubFolder(repository, snapshot.commit, signal);
    const open: Folder['open'] = async (name) => (await snapshot.folder.open(name)) ?? remote.open(name);
    return { folder: { ...remote, open, close: snapshot.folder.close }, file };
  }
  return { folder: hubFolder(repository, revision, signal), file: path || undefined };
}
