/** An optimiser's state as a safetensors file. */

import type { Checkpoint } from '../checkpoint/containers/open.js';
import { CheckpointError, quote } from '../checkpoint/error.js';
import { readFloats } from '../checkpoint/models/matrices.js';
import { checkOpenOptions } from '../checkpoint/options.js';
import { watchReads } from '../checkpoint/progress.js';
import { withCheckpoint } from '../checkpoint/read.js';
import { corruptNote } from '../checkpoint/saving/note.js';
import { gather, type OutputFile, type OutputTensor, safetensorsFile } from '../checkpoint/saving/writer.js';
import type { Source } from '../checkpoint/sources/locate.js';
import { MOMENT_ARRAYS } from '../cpu/moments.js';
import { checkKeys, describe } from '../layers/check.js';
import type { FFN, Tensor } from '../layers/types.js';
import { givenProjections } from '../layers/weights.js';
import { fileWriter, type OverwriteOptions } from '../save.js';
import { AdamW } from './adamw.js';
import { checkVariance, shapesOf } from './member.js';
import { type AdamWOptions, type Settings, settingsOf } from './options.js';
import type { AdamWState, LayerState } from './types.js';

const PARTS = ['gate', 'up', 'down', 'gateBias', 'upBias', 'downBias'] as const;

/** Every place in a state where a tensor may be, with its name in the file. */
const placesIn = (layers: readonly LayerState[]) =>
  layers.flatMap((layer, index) =>
    MOMENT_ARRAYS.flatMap((role) =>
      PARTS.map((part) => ({ name: `layers.${index}.${role}.${part}`, of: layer[role], role, part })),
    ),
  );

const asTensor = (held: Tensor | Float32Array): Tensor => ('dims' in held ? held : { data: held, dims: [held.length] });

async function optimizerFile(optimizer: AdamW): Promise<OutputFile> {
  if (!(optimizer instanceof AdamW)) throw new TypeError(`optimizer must be an AdamW, got ${describe(optimizer)}`);
  const { options, layers } = await optimizer.state();
  const tensors = placesIn(layers).flatMap(({ name, of, part }): OutputTensor[] => {
    const held = of[part];
    if (!held) return [];
    const { data, dims } = asTensor(held);
    return [{ name, type: 'f32', shape: dims, runs: () => [data] }];
  });
  return safetensorsFile(tensors, { kind: 'optimizer', options, steps: layers.map(({ steps }) => steps) });
}

/** The bytes of a safetensors file with the optimiser's options, step counts, master weights and moments. */
export async function serializeOptimizer(optimizer: AdamW): Promise<Uint8Array<ArrayBuffer>> {
  return gather(await optimizerFile(optimizer));
}

/** Writes what `serializeOptimizer` returns, whole or not at all. It replaces only an earlier one, unless told to. */
export async function saveOptimizer(
  optimizer: AdamW,
  path: string | URL,
  options: OverwriteOptions = {},
): Promise<void> {
  checkKeys('options', options, ['overwrite']);
  const write = fileWriter(path, 'optimizer', options);
  await write(await optimizerFile(optimizer));
}

function readNote({ label, note }: Checkpoint): { options: Settings; steps: number[] } {
  if (note?.kind !== 'optimizer') {
    const found = note ? `a saved ${quote(note.kind)}` : 'a checkpoint';
    throw new CheckpointError(`${label} holds ${found}, not an optimiser that saveOptimizer wrote`);
  }
  const { steps } = note;
  if (!Array.isArray(steps) || !steps.every((count) => Number.isSafeInteger(count) && count >= 0)) {
    throw corruptNote(label, `steps must be a whole number for each layer, got ${quote(steps)}`);
  }
  try {
    return { options: settingsOf((note.options ?? null) as AdamWOptions), steps };
  } catch (error) {
    throw corruptNote(label, (error as Error).message);
  }
}

/** That a layer's arrays are each a whole block, of one shape. */
function checkAlike(name: string, layer: LayerState): void {
  const [master, ...moments] = MOMENT_ARRAYS.map((role) => shapesOf(givenProjections(`${name}.${role}`, layer[role])));
  const other = moments.find((shapes) => shapes !== master);
  if (other) throw new RangeError(`${name} has master weights of ${master}, and a moment of ${other}`);
}

/** A fault that the file shows by itself is found here. `restore` then holds the tensors to the layers' shapes. */
async function readState(checkpoint: Checkpoint, layerCount: number, signal?: AbortSignal): Promise<AdamWState> {
  const { options, steps } = readNote(checkpoint);
  if (steps.length !== layerCount) {
    throw new RangeError(`layers must be the ${steps.length} that the optimiser was saved with, got ${layerCount}`);
  }
  const layers = steps.map((count) => ({ steps: count, master: {}, mean: {}, variance: {} }) as LayerState);
  const places = new Map(placesIn(layers).map((place) => [place.name, place]));
  const corrupt = (fault: string): CheckpointError => new CheckpointError(`${checkpoint.label} is corrupt: ${fault}`);
  const { read } = watchReads([], signal);
  for (const entry of await checkpoint.entries(checkpoint.names)) {
    const place = places.get(entry.name);
    if (!place) throw corrupt(`an optimiser has no tensor named ${quote(entry.name)}`);
    const data = await readFloats(read, entry);
    Object.assign(place.of, { [place.part]: entry.shape.length === 1 ? data : { data, dims: entry.shape } });
  }
  try {
    for (const [index, layer] of layers.entries()) checkAlike(`layers.${index}`, layer);
    for (const { name, role, of, part } of places.values()) {
      if (role === 'variance' && of[part]) checkVariance(name, asTensor(of[part]).data);
    }
  } catch (error) {
    throw corrupt((error as Error).message);
  }
  return { options, layers };
}

/**
 * Resumes an optimiser on layers like those that it was saved with, in the same order. Their weights are set from the
 * saved masters. If it fails, they are as they were.
 */
export async function loadOptimizer(
  layers: readonly FFN[],
  source: Source,
  options: { signal?: AbortSignal } = {},
): Promise<AdamW> {
  checkKeys('options', options, ['signal']);
  checkOpenOptions(options);
  const optimizer = new AdamW(layers);
  const [{ signal }, { length }] = [options, layers];
  try {
    await optimizer.restore(await withCheckpoint(source, { signal }, (file) => readState(file, length, signal)));
    return optimizer;
  } catch (error) {
    optimizer.dispose();
    throw error;
  }
}
