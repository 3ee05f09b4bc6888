/** Trained weights in the decoder that runs checkpoints, which is what scores them. */

import { type BackendOptions, CpuLayer } from '../../cpu/backend.js';
import { packDecoder } from '../cpu/weights.js';
import { Runner } from '../runner.js';
import type { Layout } from './layout.js';
import { storedDecoder } from './weights.js';

/** −log p of every byte of each sequence but its first. */
export async function inferenceLosses(
  layout: Layout,
  weights: Float32Array,
  sequences: readonly Uint8Array[],
  options: BackendOptions,
): Promise<number[]> {
  const cpu = new CpuLayer(options);
  const packed = await cpu.pack(() => packDecoder(cpu.set, cpu.threads, storedDecoder(layout, weights), {}));
  const runner = new Runner(cpu, packed);
  const losses: number[] = [];
  try {
    for (const bytes of sequences) {
      const ids = Uint32Array.from(bytes);
      losses.push(...(await runner.withSequence(undefined, (decoder, sequence) => decoder.losses(sequence, ids))));
    }
  } finally {
    runner.dispose();
  }
  return losses;
}
