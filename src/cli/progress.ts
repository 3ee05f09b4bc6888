/** A bar on standard error while long work runs. It shows only on a terminal. */

import type { Progress } from '../index.js';
import { formatBytes } from './print.js';

// Work that ends sooner shows nothing.
const QUIET_MS = 300;

const LOADING = { format: 'Loading {bar} {percentage}%  {value} of {total}', formatAmount: formatBytes };

export async function withProgressBar<T>(
  work: (onProgress: (progress: Progress) => void) => Promise<T>,
  { format, formatAmount } = LOADING,
): Promise<T> {
  if (!process.stderr.isTTY) return work(() => {});
  const { Presets, SingleBar } = await import('cli-progress');
  const bar = new SingleBar(
    {
      format,
      formatValue: (value, _, field) => (field === 'value' || field === 'total' ? formatAmount(value) : `${value}`),
      clearOnComplete: true,
      // Otherwise the terminal's wrapping is switched off, and stays so after Ctrl-C.
      linewrap: true,
    },
    Presets.shades_classic,
  );
  const showFrom = performance.now() + QUIET_MS;
  try {
    return await work(({ loaded, total }) => {
      if (bar.isActive) bar.update(loaded);
      else if (performance.now() > showFrom) bar.start(total, loaded);
    });
  } finally {
    bar.stop();
  }
}
