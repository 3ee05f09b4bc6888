/** The grid as an SVG: a panel per weight type, and a bar per cell for its ratio to the fastest peer. */

import { formatShape, standings } from './cell.js';

const BAR = 38;
const GROUP_GAP = 30;
const PLOT_HEIGHT = 96;
const PANEL_HEIGHT = 128;
const MARGIN = { left: 72, top: 72, right: 12, bottom: 12 };
const LEAST_WIDTH = 560;
const LEGEND_STEP = 100;
const COLOURS = ['#9ecae1', '#5ba3d0', '#2b7bba', '#0b4a8b'];

const distinct = (values) => [...new Set(values)];
const text = (x, y, content, attributes = '') => `<text x="${x}" y="${y}" ${attributes}>${content}</text>`;
const box = (x, y, width, height, fill) =>
  `<rect x="${x}" y="${y}" width="${width}" height="${height}" fill="${fill}"/>`;

export function drawChart(rows) {
  const cells = rows.map((cell) => ({ ...cell, ...standings(cell) })).filter(({ ratio }) => ratio);
  const shapes = distinct(cells.map(formatShape));
  const types = distinct(cells.map(({ type }) => type));
  const counts = distinct(cells.map(({ tokens }) => tokens));
  const groupWidth = counts.length * BAR + GROUP_GAP;
  const width = Math.max(LEAST_WIDTH, MARGIN.left + shapes.length * groupWidth + MARGIN.right);
  const height = MARGIN.top + types.length * PANEL_HEIGHT + MARGIN.bottom;
  // One scale for all panels, so that bars compare across types.
  const heightOf = (ratio) => Math.round((PLOT_HEIGHT * ratio) / Math.max(1, ...cells.map((cell) => cell.ratio)));
  const baseOf = (type) => MARGIN.top + types.indexOf(type) * PANEL_HEIGHT + PLOT_HEIGHT;
  const leftOf = (shape) => MARGIN.left + shapes.indexOf(shape) * groupWidth;
  const colourOf = (tokens) => COLOURS[counts.indexOf(tokens)];

  const legend = counts.flatMap((tokens, index) => [
    box(MARGIN.left + index * LEGEND_STEP, 34, 12, 12, colourOf(tokens)),
    text(MARGIN.left + index * LEGEND_STEP + 17, 44, `${tokens} token${tokens > 1 ? 's' : ''}`),
  ]);
  const bars = cells.flatMap((cell) => {
    const x = leftOf(formatShape(cell)) + counts.indexOf(cell.tokens) * BAR;
    const top = baseOf(cell.type) - heightOf(cell.ratio);
    const labelY = Math.min(top, baseOf(cell.type) - heightOf(1)) - 4;
    return [
      box(x + 1, top, BAR - 2, heightOf(cell.ratio), colourOf(cell.tokens)),
      text(x + BAR / 2, labelY, cell.ratio.toFixed(2), 'text-anchor="middle"'),
    ];
  });
  const panels = types.flatMap((type) => [
    text(12, baseOf(type) - 4, type, 'font-weight="bold" font-size="13"'),
    `<path d="M${MARGIN.left - 6} ${baseOf(type) - heightOf(1)}H${width - MARGIN.right}" stroke="#d94801" stroke-dasharray="4 3"/>`,
    ...shapes.map((shape) =>
      text(leftOf(shape) + (counts.length * BAR) / 2, baseOf(type) + 14, shape, 'text-anchor="middle" fill="#555"'),
    ),
  ]);
  const title = 'Speed relative to each cell’s fastest peer (dashed line)';
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" font-family="sans-serif" font-size="11">`,
    `<title>${title}</title>`,
    box(0, 0, width, height, 'white'),
    text(MARGIN.left, 22, title, 'font-weight="bold" font-size="14"'),
    ...legend,
    ...bars,
    ...panels,
    '</svg>\n',
  ].join('\n');
}
