// The manual against the repository and the product. Its examples are run by test/outside/docs.test.js.

import { existsSync, readFileSync } from 'node:fs';
import { posix } from 'node:path';
import { expect, test } from 'vitest';
import * as library from '../../dist/index.js';
import * as model from '../../dist/model/index.js';
import * as train from '../../dist/train/index.js';
import { fromRoot, outputOf, swiglu } from '../support/process.js';
import { pages, readPage } from './pages.js';

const captures = (text, pattern) => Array.from(text.matchAll(pattern), (match) => match[1]);

const linksOf = ({ prose }) => captures(prose, /\]\((?!https:)([^)]+)\)/g);

/** As GitHub names them. */
const anchorsOf = ({ prose }) =>
  captures(prose, /^#+ (.+)$/gm).map((heading) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N} _-]/gu, '')
      .replaceAll(' ', '-'),
  );

const inlineCode = pages.flatMap(({ prose }) => captures(prose, /`([^`]+)`/g));
const mentioned = new Set(inlineCode.flatMap((code) => code.split(/[^\w-]+/)));
const unmentioned = (names) => names.filter((name) => !mentioned.has(name));

test.each(pages)('the links of $path lead to a file and a heading', (page) => {
  const broken = linksOf(page).filter((link) => {
    const [file, anchor] = link.split('#');
    const path = file ? posix.join(posix.dirname(page.path), file) : page.path;
    return !existsSync(fromRoot(path)) || (anchor && !anchorsOf(readPage(path)).includes(anchor));
  });
  expect(broken).toEqual([]);
});

test('the README links to every page', () => {
  const [readme, ...docs] = pages;
  expect(linksOf(readme)).toEqual(expect.arrayContaining(docs.map(({ path }) => path)));
});

test('the files and npm scripts that pages name exist', () => {
  const paths = inlineCode.flatMap((code) =>
    captures(code, /(?:^| )((?:src|test|bench|scripts|examples)\/[\w./-]+)$/g),
  );
  const madeByBenchmarks = /\.cache|\.venv|node_modules/;
  expect(paths.filter((path) => !madeByBenchmarks.test(path) && !existsSync(fromRoot(path)))).toEqual([]);

  const { scripts } = JSON.parse(readFileSync(fromRoot('package.json'), 'utf8'));
  const named = pages.flatMap(({ text }) => captures(text, /npm run ([\w:]+)/g));
  expect(named.filter((name) => !(name in scripts))).toEqual([]);
});

test('every export is mentioned', () => {
  expect(unmentioned(Object.keys({ ...library, ...model, ...train }))).toEqual([]);
});

test('every option is mentioned', async () => {
  const layer = await library.createFFN({ dModel: 1 });
  const x = new Float32Array(1);
  const calls = [
    (options) => library.createFFN(options),
    (options) => library.createMoE(options),
    (options) => library.loadFFN('', options),
    (options) => library.saveFFN(layer, '', options),
    (options) => library.gate(x, x, options),
    (options) => library.planFFN(1, options),
    (options) => layer.vjp(x, options),
    (options) => layer.vjpSync(x).backward(x, options),
    (options) => new train.AdamW([layer], options),
    (options) => model.loadModel('', options),
  ];
  for (const call of calls) {
    // The refusal of an unknown option lists the known ones.
    const { message } = await (async () => call({ unknown: 1 }))().catch((error) => error);
    expect(unmentioned(message.split('; expected ')[1].split(', '))).toEqual([]);
  }
});

test('every command and flag is mentioned', () => {
  const commands = captures(outputOf(swiglu('--help')), /^ {2}(\w+) \[options\]/gm);
  expect(commands).toContain('run');
  const flags = commands.flatMap((name) => captures(outputOf(swiglu(name, '--help')), /^ {2}(?:-\w, )?(--[\w-]+)/gm));
  expect(unmentioned([...commands, ...flags])).toEqual([]);
});
