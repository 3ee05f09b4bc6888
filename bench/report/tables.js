/** The Markdown for each marked part of docs/speed.md. */

import { isFloat, isPeer, PROGRAMS } from '../race/peers.js';
import { geometricMean } from '../statistics.js';
import {
  formatCellName,
  formatEntrant,
  formatError,
  formatMs,
  formatRatio,
  formatShape,
  formatShare,
  formatVersions,
  standings,
} from './cell.js';

/** A cell is slower when our time is more than this many times the peer's. */
const NOISE = 1.05;

/** `columns` maps each heading to a function of a row. */
export function table(columns, rows) {
  const line = (texts) => `| ${texts.join(' | ')} |`;
  const headings = Object.keys(columns);
  const body = rows.map((row) => line(Object.values(columns).map((format) => format(row))));
  return [line(headings), line(headings.map(() => '---')), ...body].join('\n');
}

const LAYER = { Shape: formatShape, Type: ({ type }) => type };
const BATCH = { ...LAYER, Tokens: ({ tokens }) => tokens.toLocaleString('en') };
const megabytes = (bytes) => (bytes / 1e6).toFixed(1);
const formatCount = (count) => (count === undefined ? '–' : Math.round(count).toLocaleString('en'));
const withStandings = (cells) => cells.map((cell) => ({ ...cell, ...standings(cell) }));
export const isSlower = ({ ratio }) => ratio * NOISE < 1;
const meanOf = (values) => (values.some(Boolean) ? geometricMean(values.filter(Boolean)) : undefined);

function formatLimit({ limit }) {
  if (!limit) return '–';
  return limit.bound === 'memory'
    ? `${Math.round(limit.bandwidth / 1e9)} GB/s`
    : `${Math.round(limit.peak / 1e9)} Gop/s`;
}

function cellTable(cells) {
  const columns = {
    ...BATCH,
    ...(new Set(cells.map(({ threads }) => threads)).size > 1 && { Threads: ({ threads }) => threads }),
    'swiglu, ms': ({ ours }) => formatMs(ours?.ms),
    ...(cells.some(({ experts }) => experts) && {
      'Experts alone, ms': ({ timeOf }) => formatMs(timeOf('experts')?.ms),
    }),
    ...(cells.some(({ timeOf }) => timeOf('reuse')) && {
      'With `grads`, ms': ({ timeOf }) => formatMs(timeOf('reuse')?.ms),
    }),
    ...(cells.some(({ peer }) => peer) && {
      'Fastest peer': ({ peer }) => formatEntrant(peer),
      'Peer, ms': ({ peer }) => formatMs(peer?.ms),
      Ratio: (cell) => (isSlower(cell) ? `**${formatRatio(cell.ratio)}**` : formatRatio(cell.ratio)),
      'Peer’s error': ({ peer }) => formatError(peer?.error),
    }),
    Error: ({ ours }) => formatError(ours?.error),
    'Share of limit': ({ share }) => formatShare(share),
    Ceiling: formatLimit,
  };
  return table(columns, cells);
}

function meansTable(heading, groups) {
  const ratiosOf = (cells) => cells.map(({ ratio }) => ratio).filter(Boolean);
  const columns = {
    [heading]: ([name]) => name,
    Cells: ([, cells]) => cells.length,
    'Ratio, geometric mean': ([, cells]) => formatRatio(meanOf(ratiosOf(cells))),
    'Lowest ratio': ([, cells]) => formatRatio(ratiosOf(cells).sort((a, b) => a - b)[0]),
    'Slower cells': ([, cells]) => cells.filter(isSlower).length,
    'Share of limit, geometric mean': ([, cells]) => formatShare(meanOf(cells.map(({ share }) => share))),
  };
  return table(columns, groups);
}

function groupsByType(cells) {
  const types = [...new Set(cells.map(({ type }) => type))];
  const quantised = cells.filter(({ type }) => !isFloat(type));
  return [
    ...types.map((type) => [type, cells.filter((cell) => cell.type === type)]),
    ...(types.some(isFloat) && types.filter((type) => !isFloat(type)).length > 1 ? [['quantised', quantised]] : []),
    ['all', cells],
  ];
}

function peerTable(cells) {
  const raced = (program) => cells.filter(({ ours, timeOf }) => ours && timeOf(program));
  const programs = Object.keys(PROGRAMS).filter((program) => isPeer({ program }) && raced(program).length);
  const ratioTo = (program, type) =>
    meanOf(raced(program).map((cell) => cell.type === type && cell.timeOf(program).ms / cell.ours.ms));
  const byType = cells.map(({ type }) => [type, (program) => formatRatio(ratioTo(program, type))]);
  const columns = { 'Against each peer': (program) => PROGRAMS[program].title, ...Object.fromEntries(byType) };
  return programs.length > 1 ? table(columns, programs) : '';
}

function failures(cells) {
  const note = (cell, entry) =>
    `- ${formatCellName(cell)}: ${formatEntrant(entry)} was not timed: ${entry.failure.split('\n')[0]}`;
  return cells
    .flatMap((cell) => cell.entries.filter(({ failure }) => failure).map((entry) => note(cell, entry)))
    .join('\n');
}

export function provenance({ command, machine, versions }) {
  const list = formatVersions(versions);
  return `\`${command}\` on ${machine}.${list && ` ${list}.`}`;
}

const paragraphs = (...parts) => parts.filter(Boolean).join('\n\n');

export function suiteSection({ run, rows }) {
  const cells = withStandings(rows);
  const means = cells.some(({ ratio }) => ratio) && meansTable('Type', groupsByType(cells));
  return paragraphs(provenance(run), means, peerTable(cells), cellTable(cells), failures(cells));
}

/** `suites` is a list of `[name, results]`. */
export function summarySection(suites) {
  const raced = suites.map(([name, { rows }]) => [name, withStandings(rows).filter(({ ratio }) => ratio)]);
  return meansTable(
    'Suite',
    raced.filter(([, cells]) => cells.length),
  );
}

const pair = (first, second) => ({
  ...BATCH,
  [`${first}, ms`]: ({ ms }) => formatMs(ms),
  [`${second}, ms`]: ({ againstMs }) => formatMs(againstMs),
  'First ÷ second': ({ ms, againstMs }) => (ms / againstMs).toFixed(2),
});

const THREAD_PAIR = pair('Mean with 2 threads', 'Mean with 1 thread');

const CONDITION_COLUMNS = {
  'busy-core': THREAD_PAIR,
  'one-core': THREAD_PAIR,
  async: pair('`forward`', '`forwardSync`'),
  'start-up': pair('swiglu', 'ONNX Runtime'),
  'long-batch': {
    ...BATCH,
    Call: ({ method }) => `\`${method}\``,
    'Extra memory, MB': ({ extraBytes }) => megabytes(extraBytes),
  },
  loading: {
    ...LAYER,
    'File, MB': ({ fileBytes }) => megabytes(fileBytes),
    'Time, ms': ({ ms }) => formatMs(ms),
    'GB/s': ({ fileBytes, ms }) => (fileBytes / ms / 1e6).toFixed(2),
    'Peak memory ÷ file': ({ peakBytes, fileBytes }) => (peakBytes / fileBytes).toFixed(2),
    'Held ÷ file': ({ heldBytes, fileBytes }) => (heldBytes / fileBytes).toFixed(2),
  },
  activations: {
    ...BATCH,
    '`recompute`': ({ recompute }) => (recompute ? 'yes' : 'no'),
    'Kept, MB': ({ keptBytes }) => megabytes(keptBytes),
    'Peak, MB': ({ peakBytes }) => megabytes(peakBytes),
    'Kept for each added token': ({ keptValues }) => formatCount(keptValues),
    'Peak for each added token': ({ peakValues }) => formatCount(peakValues),
    Promised: ({ dModel, dHidden, recompute }) => formatCount(dModel + (recompute ? 0 : 2 * dHidden)),
  },
};

function conditionTable(name, rows) {
  const own = rows.filter(({ condition }) => condition === name);
  return table(CONDITION_COLUMNS[name], own);
}

/** By marker: where the suite ran, then a table per condition. */
export function conditionSections({ run, rows }) {
  const tables = [...new Set(rows.map(({ condition }) => condition))].map((name) => [name, conditionTable(name, rows)]);
  return { conditions: provenance(run), ...Object.fromEntries(tables) };
}

export const activationsSection = ({ run, rows }) => paragraphs(provenance(run), conditionTable('activations', rows));

export function describeCondition(row) {
  const figures = Object.entries(CONDITION_COLUMNS[row.condition]).map(
    ([heading, format]) => `${heading}: ${format(row)}`,
  );
  return `${row.condition.padEnd(10)}  ${figures.join('; ')}`;
}
