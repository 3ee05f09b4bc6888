// The manual's pages, cut into code and prose.

import { readdirSync, readFileSync } from 'node:fs';
import { fromRoot } from '../support/process.js';

const FENCED = /^```(\w*)\n([\s\S]*?)^```$/gm;

export function readPage(path) {
  const text = readFileSync(fromRoot(path), 'utf8');
  const blocks = Array.from(text.matchAll(FENCED), ({ 1: language, 2: code, index }) => ({
    page: path,
    line: text.slice(0, index).split('\n').length,
    language,
    code,
  }));
  return { path, text, blocks, prose: text.replace(FENCED, '') };
}

const docs = readdirSync(fromRoot('docs')).filter((name) => name.endsWith('.md'));

export const pages = ['README.md', ...docs.map((name) => `docs/${name}`)].map(readPage);
