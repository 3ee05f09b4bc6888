/** Reads that report progress and heed a signal. */

import type { TensorEntry } from './containers/tensor.js';
import type { ReadTensor } from './models/matrices.js';

/** In bytes of the layer's tensors. */
export interface Progress {
  loaded: number;
  total: number;
}

export function watchReads(
  tensors: Iterable<TensorEntry>,
  signal?: AbortSignal,
  onProgress?: (progress: Progress) => void,
): { read: ReadTensor; finish(): void } {
  const total = [...tensors].reduce((sum, { start, end }) => sum + end - start, 0);
  const seen = new Map<TensorEntry, { bytes: number; furthest: number }>();
  let loaded = 0;
  onProgress?.({ loaded, total });

  function advance(bytes: number): void {
    loaded += bytes;
    if (bytes > 0) onProgress?.({ loaded, total });
  }

  const read: ReadTensor = async (tensor, offset, into) => {
    signal?.throwIfAborted();
    await tensor.source.read(tensor.start + offset, into, tensor);
    // A view may go over rows twice, so a tensor counts for no more than the place that has been reached.
    const { bytes, furthest } = seen.get(tensor) ?? { bytes: 0, furthest: 0 };
    const reached = Math.max(furthest, offset + into.length);
    const fresh = Math.min(into.length, reached - bytes);
    seen.set(tensor, { bytes: bytes + fresh, furthest: reached });
    advance(fresh);
    signal?.throwIfAborted();
  };
  // A layer may use only part of a tensor.
  return { read, finish: () => advance(total - loaded) };
}
