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
  const unread = new Map([...tensors].map((tensor) => [tensor, tensor.end - tensor.start]));
  const total = [...unread.values()].reduce((sum, bytes) => sum + bytes, 0);
  let loaded = 0;
  onProgress?.({ loaded, total });

  function advance(bytes: number): void {
    loaded += bytes;
    if (bytes > 0) onProgress?.({ loaded, total });
  }

  const read: ReadTensor = async (tensor, offset, into) => {
    signal?.throwIfAborted();
    await tensor.source.read(tensor.start + offset, into, tensor);
    // A view may read some rows twice.
    const left = unread.get(tensor) ?? 0;
    const fresh = Math.min(left, into.length);
    unread.set(tensor, left - fresh);
    advance(fresh);
    signal?.throwIfAborted();
  };
  // A layer may use only part of a tensor.
  return { read, finish: () => advance(total - loaded) };
}
