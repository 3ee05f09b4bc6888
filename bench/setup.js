/** Installs the peers into git-ignored folders, again whenever their manifest changes. */

import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { benchPath, PYTHON } from './paths.js';

const run = (command, ...args) => execFileSync(command, args, { cwd: benchPath('.'), stdio: ['ignore', 2, 2] });

function installOnce(manifest, folder, install) {
  const wanted = readFileSync(benchPath(manifest), 'utf8');
  const stamp = benchPath(`${folder}/.installed`);
  if (existsSync(stamp) && readFileSync(stamp, 'utf8') === wanted) return;
  console.error(`Installing bench/${manifest} into bench/${folder}`);
  install();
  writeFileSync(stamp, wanted);
}

export function installNodePeers() {
  installOnce('package-lock.json', 'node_modules', () => run('npm', 'ci', '--ignore-scripts'));
}

export function installPythonPeers() {
  installOnce('requirements.txt', '.venv', () => {
    run('python3', '-m', 'venv', '.venv');
    run(PYTHON, '-m', 'pip', 'install', '--no-deps', '-r', 'requirements.txt');
  });
}
