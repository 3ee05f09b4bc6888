import { existsSync, mkdirSync, renameSync } from 'node:fs';
import { benchPath } from '../paths.js';

/** The path of a generated file. `write` runs only if it is missing, and an interrupted one leaves no entry. */
export function cachedFile(name, write) {
  const path = benchPath(`.cache/${name}`);
  if (!existsSync(path)) {
    mkdirSync(benchPath('.cache'), { recursive: true });
    write(`${path}.partial`);
    renameSync(`${path}.partial`, path);
  }
  return path;
}
