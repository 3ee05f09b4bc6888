/** Where `huggingface_hub` keeps its downloads and the token of `hf auth login`. */

import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';

/** A Dockerfile or an .env file leaves `~` and `$HOME` for the program to expand. */
function pathFrom(...variables: string[]): string | undefined {
  const path = variables.map((name) => process.env[name]).find(Boolean);
  return path
    ?.replace(/^~(?=$|[/\\])/, homedir)
    .replace(/\$(\w+)|\$\{(\w+)\}/g, (text, bare, braced) => process.env[bare ?? braced] ?? text);
}

const home = (): string =>
  pathFrom('HF_HOME') ?? join(pathFrom('XDG_CACHE_HOME') ?? join(homedir(), '.cache'), 'huggingface');

export const cacheFolder = (): string => pathFrom('HF_HUB_CACHE', 'HUGGINGFACE_HUB_CACHE') ?? join(home(), 'hub');

/** Public models need none, so one that cannot be read is only absent. */
export const savedToken = (): Promise<string | undefined> =>
  readFile(pathFrom('HF_TOKEN_PATH') ?? join(home(), 'token'), 'utf8').catch(() => undefined);
