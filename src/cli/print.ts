/** Results as text or JSON on standard output. */

import type { Command } from 'commander';
import { printable } from '../checkpoint/error.js';
import type { LayerInfo } from '../index.js';

/** JSON itself escapes only some control characters. All ASCII is safe on any terminal, and parses to the same. */
export function printJson(result: object): void {
  const escaped = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
  console.log(JSON.stringify(result, null, 2).replace(/[^\n -~]/g, escaped));
}

export function printResult(command: Command, result: object, lines: readonly string[]): void {
  if (command.optsWithGlobals().json) printJson(result);
  else console.log(lines.map(printable).join('\n'));
}

/** The first column is aligned left, and the others right. */
export function table(rows: readonly (readonly string[])[]): string[] {
  const cells = rows.map((row) => row.map(printable));
  const widths = cells[0].map((_, column) => cells.reduce((most, row) => Math.max(most, row[column].length), 0));
  return cells.map((row) =>
    row.map((cell, column) => (column === 0 ? cell.padEnd(widths[0]) : cell.padStart(widths[column]))).join('  '),
  );
}

/** `toLocaleString` would take a seventh of a short command's time to load its tables. */
export const formatCount = (count: number): string => `${count}`.replace(/(?<!\.\d*)\B(?=(\d{3})+\b)/g, ',');
export const formatShare = (share: number, decimals = 0): string => `${(100 * share).toFixed(decimals)}%`;
export const formatShape = (dims: readonly number[]): string => `[${dims.join(', ')}]`;
export const formatTime = (milliseconds: number): string => `${Number(milliseconds.toPrecision(3))} ms`;
export const countOf = (count: number, noun: string): string =>
  `${formatCount(count)} ${noun}${count === 1 ? '' : 's'}`;

export function formatBytes(bytes: number): string {
  const units = ['B', 'kB', 'MB', 'GB', 'TB'];
  const rounded = Number(bytes.toPrecision(3));
  const power = Math.min(units.length - 1, Math.floor(Math.log10(Math.max(1, rounded)) / 3));
  return `${rounded / 1000 ** power} ${units[power]}`;
}

export function formatTarget({ backend, isa, threads, compute, fallbackReason }: LayerInfo): string {
  const target = `${backend} back end, ${isa}, ${countOf(threads, 'thread')}, ${compute} arithmetic`;
  return fallbackReason ? `${target} (${fallbackReason})` : target;
}
