// Child processes, and folders for them to work in.

import { spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished } from 'vitest';

// A process that hangs fails its test. Vitest's own timeout cannot interrupt a synchronous wait.
const HUNG_AFTER_MS = 600_000;

export const fromRoot = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

export const spawn = (program, args, options) =>
  spawnSync(program, args, { encoding: 'utf8', timeout: HUNG_AFTER_MS, ...options });

/** The standard output of a process that must succeed. */
export function outputOf({ status, signal, error, stdout, stderr }) {
  expect({ status, signal, error }, `${stdout}${stderr}`).toEqual({ status: 0, signal: null, error: undefined });
  return stdout;
}

export const swiglu = (...args) => spawn(process.execPath, [fromRoot('dist/bundle/cli.js'), ...args]);
export const swigluJson = (...args) => JSON.parse(outputOf(swiglu(...args, '--json')));

/** Runs a file of test/support/programs with a target's options, and returns the JSON that it prints. */
export function runProgram(name, { backend, threads }, more = {}, launcher = []) {
  const script = [fromRoot(`test/support/programs/${name}.js`), JSON.stringify({ backend, threads, ...more })];
  const [program, ...args] = [...launcher, process.execPath, '--expose-gc', ...script];
  return JSON.parse(outputOf(spawn(program, args, launcher.length > 0 ? {} : { timeout: 60_000 })));
}

export function temporaryFolder() {
  const folder = mkdtempSync(join(tmpdir(), 'swiglu-test-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}
