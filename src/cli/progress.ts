/** A bar on standard error while a long load runs. It shows only on a terminal. */

import { Presets, SingleBar } from 'cli-progress';
import type { LoadOptions } from '../index.js';
import { formatBytes } from './print.js';

// A load that ends sooner shows nothing.
const QUIET_MS = 300;

export async function withProgressBar<T>(load: (onProgress: LoadOptions['onProgress']) => Promise<T>): Promise<T> {
  const bar = new SingleBar(
    {
      format: 'Loading {bar} {percentage}%  {value} of {total}',
      formatValue: (value, _, field) => (field === 'value' || field === 'total' ? formatBytes(value) : `${value}`),
      clearOnComplete: true,
      // Otherwise the terminal's wrapping is switched off, and stays so after Ctrl-C.
      linewrap: true,
    },
    Presets.shades_classic,
  );
  const showFrom = performance.now() + QUIET_MS;
  try {
    return await load(({ loaded, total }) => {
      if (bar.isActive) bar.update(loaded);
      else if (performance.now() > showFrom) bar.start(total, loaded);
    });
  } finally {
    bar.stop();
  }
}
