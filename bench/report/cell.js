/** Reading and wording a cell's figures, for the terminal, the tables and the chart alike. */

import { isPeer, PROGRAMS } from '../race/peers.js';

/** Beyond noise. It happens when our threads are kept on one core while the ceilings are measured. */
const SUSPECT_LIMIT = 1.2;

const fastestOf = (entries) => entries.filter(({ ms }) => ms).sort((a, b) => a.ms - b.ms)[0];

/** Each part is missing if nobody that it needs was timed. */
export function standings({ entries, limit }) {
  const timeOf = (name) => fastestOf(entries.filter(({ program }) => program === name));
  const ours = timeOf('swiglu');
  const peer = fastestOf(entries.filter(isPeer));
  return { ours, peer, timeOf, ratio: ours && peer && peer.ms / ours.ms, share: ours && limit && limit.ms / ours.ms };
}

const orDash = (format) => (value) => (value === undefined ? '–' : format(value));
export const formatMs = orDash((ms) => (ms >= 100 ? ms.toFixed(0) : ms.toPrecision(3)));
export const formatRatio = orDash((ratio) => `${ratio.toFixed(2)}×`);
export const formatShare = orDash((share) => `${Math.round(100 * share)}%`);
export const formatError = orDash((error) => error.toExponential(1));
export const formatEntrant = orDash(({ program, method }) => {
  const title = program === 'experts' ? 'experts alone' : PROGRAMS[program].title;
  return method ? `${title} (${method})` : title;
});

export const formatShape = ({ dModel, dHidden, experts, topK }) =>
  `${experts ? `${topK} of ${experts}, ` : ''}${dModel}×${dHidden}`;

export const formatVersions = (versions) =>
  Object.entries(versions)
    .map((pair) => pair.join(' '))
    .join(', ');

export const formatCellName = (cell) => `${formatShape(cell)} ${cell.type}, ${cell.tokens} tok, ${cell.threads} thr`;

/** One line, and with `verbose` another for each entrant. Failures are always shown. */
export function describeCell(cell, verbose) {
  const { ours, peer, ratio, share } = standings(cell);
  const parts = [
    formatCellName(cell).padEnd(34),
    ours && `${formatMs(ours.ms).padStart(7)} ms`,
    share && `${formatShare(share).padStart(4)} of ${cell.limit.bound.padEnd(10)}`,
    ratio && formatRatio(ratio).padStart(6),
    peer && `${formatMs(peer.ms).padStart(7)} ms ${formatEntrant(peer)}`,
    peer?.ms < cell.limit?.ms / SUSPECT_LIMIT && '(the peer beat the limit, so the ceilings were measured too low)',
  ];
  const details = cell.entries
    .filter(({ failure }) => verbose || failure)
    .map((entry) => {
      const outcome = entry.failure ?? `${formatMs(entry.ms)} ms, error ${formatError(entry.error)}`;
      return `    ${formatEntrant(entry).padEnd(32)} ${outcome}`;
    });
  return [parts.filter(Boolean).join('  '), ...details].join('\n');
}
