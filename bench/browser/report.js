/** Rewrites the tables of docs/browser.md from the saved results. */

import { readFileSync, writeFileSync } from 'node:fs';
import { benchPath } from '../paths.js';
import { isPeer } from '../race/peers.js';
import { formatEntrant, formatMs, formatRatio, formatShape, standings } from '../report/cell.js';
import { replaceSection } from '../report/page.js';
import { isSlower, provenance, table } from '../report/tables.js';
import { loadResults } from '../results.js';
import { geometricMean } from '../statistics.js';

export const isAsync = ({ method }) => method === 'forward';

/** `forwardSync` against the fastest peer. A quantised cell also meets the peers' times in the other quantised type. */
function judge(cell, cells) {
  const twins = cells.filter(
    (other) => other !== cell && other.dModel === cell.dModel && other.tokens === cell.tokens && other.type !== 'f32',
  );
  const others = cell.type === 'f32' ? [] : twins.flatMap(({ entries }) => entries.filter(isPeer));
  const asStored = others.filter(({ method }) => !method);
  const entries = [...cell.entries.filter((entry) => !isAsync(entry)), ...asStored];
  return { ...cell, ...standings({ entries }), awaited: cell.entries.find(isAsync) };
}

export function summaryTable(rows) {
  const cells = rows.map((cell) => judge(cell, rows)).filter(({ ratio }) => ratio);
  const ratios = (type) => cells.filter((cell) => cell.type === type).map(({ ratio }) => ratio);
  const columns = {
    Type: (type) => type,
    Cells: (type) => ratios(type).length,
    'Ratio, geometric mean': (type) => formatRatio(geometricMean(ratios(type))),
    'Lowest ratio': (type) => formatRatio(Math.min(...ratios(type))),
    'Slower cells': (type) => ratios(type).filter((ratio) => isSlower({ ratio })).length,
  };
  return table(columns, [...new Set(cells.map(({ type }) => type))]);
}

const CELL_COLUMNS = {
  Shape: formatShape,
  Type: ({ type }) => type,
  Tokens: ({ tokens }) => tokens,
  '`forwardSync`, ms': ({ ours }) => formatMs(ours?.ms),
  '`forward`, ms': ({ awaited }) => formatMs(awaited?.ms),
  'Fastest peer': ({ peer }) => formatEntrant(peer),
  'Peer, ms': ({ peer }) => formatMs(peer?.ms),
  Ratio: ({ ratio }) => formatRatio(ratio),
};

export function writeReport(suite) {
  const { run, rows } = loadResults(`browser-${suite}`);
  const cells = rows.map((cell) => judge(cell, rows));
  const content = [provenance(run), summaryTable(rows), table(CELL_COLUMNS, cells)];
  const path = benchPath('../docs/browser.md');
  writeFileSync(path, replaceSection(readFileSync(path, 'utf8'), [suite, content.join('\n\n')]));
}
