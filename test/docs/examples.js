// Runs the manual's code blocks in a project that has installed the package.
//
// A `ts` or `js` block is a program of its own. If test/docs/given/ has a file named after its page, that comes first.
// A comment "// prints X" must match a line of its output. In a `console` block, "…" stands for any lines.

import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { expect } from 'vitest';
import { fromRoot } from '../support/process.js';
import { runIn } from './project.js';

/** What is not run, by the start of its command or block, and why. */
export const NOT_RUN = {
  'npm ci': 'The install tests do this',
  'npm test': 'It would run the tests from a test',
  'npm run web': 'It serves until stopped. test/browser opens the page',
  'npm run build': 'The install tests do this',
  'npm run bench': 'Benchmarks install gigabytes of peers',
  'node bench/': 'Benchmarks install gigabytes of peers',
  'python scripts/model_to_gguf.py': 'It makes the input of a benchmark',
  '<script type="module">': 'It needs a page. test/browser imports the package in the same way',
  'from safetensors.torch import save_file\nfrom ultralytics': "It needs Ultralytics' package and weights",
};

/** Flags that are added to long jobs, by the start of their command. */
export const SHORTENED = {
  'swiglu bench': '--hidden 256',
  'swiglu generate': '--max-tokens 8',
  'node dist/bundle/cli.js generate': '--max-tokens 8',
  'swiglu compare': '--steps 2 --seeds 1 --width 32 --layers 1',
  'node examples/fit-narrower-block.js': '--steps 2',
};

const entryFor = (table, code) => Object.entries(table).find(([start]) => code.startsWith(start))?.[1];

/** A shell block's commands, one by one. Any other block is a single piece. */
export const piecesOf = ({ language, code }) =>
  language === 'sh'
    ? code
        .replace(/\\\n/g, ' ')
        .split(/ +#.*\n|\n| && /)
        .filter(Boolean)
    : [code];

const programName = ({ page, line }) => `${basename(page, '.md')}-${line}`;

/** Writes the programs among these blocks into the project, and compiles the TypeScript ones strictly. */
export function compileExamples(project, blocks) {
  const programs = blocks.filter(({ language }) => language === 'ts' || language === 'js');
  const files = programs.map((block) => {
    const given = fromRoot(`test/docs/given/${basename(block.page, '.md')}.${block.language}`);
    const file = `${programName(block)}.${block.language}`;
    writeFileSync(join(project, file), (existsSync(given) ? readFileSync(given, 'utf8') : '') + block.code);
    return file;
  });
  // The declarations of the webgpu package clash with TypeScript's own.
  const options = ['--strict', '--skipLibCheck', '--module', 'nodenext', '--target', 'es2022'];
  const types = ['--typeRoots', fromRoot('node_modules/@types'), '--types', 'node'];
  runIn(project, 'tsc', ...options, ...types, ...files.filter((file) => file.endsWith('.ts')));
}

function runProgram(project, code, block) {
  const printed = runIn(project, process.execPath, `${programName(block)}.js`).split('\n');
  for (const [, line] of code.matchAll(/\/\/ prints (.+)/g)) expect(printed).toContain(line);
}

function runCommand(project, command) {
  // The installed package stands in for a checkout.
  const cwd = /^(npm|node) /.test(command) ? join(project, 'node_modules/swiglu') : project;
  return runIn(cwd, 'sh', '-c', `${command} ${entryFor(SHORTENED, command) ?? ''}`);
}

function runSession(project, code) {
  const [, command, shown] = code.match(/^\$ (.+)\n([\s\S]*)$/);
  const escaped = shown.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
  expect(runCommand(project, command)).toMatch(new RegExp(`^${escaped.replace(/^…\n/gm, '(.*\n)+')}$`));
}

export const runPython = (project, code) => runIn(project, process.env.SWIGLU_TEST_PYTHON, '-c', code);

const RUNNERS = { ts: runProgram, js: runProgram, sh: runCommand, console: runSession, python: runPython };

const piecesToRun = (block) => piecesOf(block).filter((code) => !entryFor(NOT_RUN, code));

export function runExample(project, block) {
  for (const piece of piecesToRun(block)) {
    expect(Object.keys(RUNNERS), 'a block that is not code is marked `text`').toContain(block.language);
    RUNNERS[block.language](project, piece, block);
  }
}

export const examplesOf = ({ blocks }) =>
  blocks.filter((block) => block.language !== 'text' && piecesToRun(block).length > 0);
