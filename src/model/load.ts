/** Where checkpoints meet the decoder. */

import type { Checkpoint } from '../checkpoint/containers/open.js';
import { Settings } from '../checkpoint/models/settings.js';
import { checkReadOptions, OPEN_KEYS, snapshot } from '../checkpoint/options.js';
import { watchReads } from '../checkpoint/progress.js';
import { withCheckpoint } from '../checkpoint/read.js';
import type { Source } from '../checkpoint/sources/locate.js';
import { CpuLayer } from '../cpu/backend.js';
import { checkBoolean, checkKeys } from '../layers/check.js';
import { checkRunOptions, RUN_KEYS } from '../layers/options.js';
import { planDecoder } from './checkpoint/plan.js';
import { linearsOf, packDecoder } from './cpu/weights.js';
import { createModel, type ModelParts } from './model.js';
import { Runner } from './runner.js';
import { claimTokenizerSettings, readTokenizer } from './text/tokenizer.js';
import type { Model, ModelOptions } from './types.js';

async function readModel(checkpoint: Checkpoint, options: ModelOptions): Promise<ModelParts> {
  const settings = new Settings(checkpoint.config, options.config);
  const cpu = new CpuLayer(options);
  if (options.tokenizer !== false) claimTokenizerSettings(checkpoint, settings);
  const { tensors, load, ...facts } = await planDecoder(checkpoint, settings);
  const storedBytes = tensors.reduce((sum, { start, end }) => sum + end - start, 0);
  if (!options.dtype) cpu.set.engine.machine.checkRoom?.(storedBytes);
  // Workers start while the weights are read, and so are there for the first prompt.
  const started = cpu.set.engine.pool.ready(cpu.threads - 1);
  const tokenizer = options.tokenizer === false ? undefined : await readTokenizer(checkpoint, settings);
  const packed = await cpu.pack(async () => {
    const { read, finish } = watchReads(tensors, options.signal, options.onProgress);
    const weights = await packDecoder(cpu.set, cpu.threads, await load(read), options);
    finish();
    await started;
    return weights;
  });
  return {
    ...facts,
    architecture: settings.architecture as string,
    tokenizer,
    runner: new Runner(cpu, packed),
    info: cpu.info(packed.layers.flatMap(linearsOf)),
  };
}

/** Loads a whole Llama-style decoder, with its weights as they are stored. */
export async function loadModel(source: Source, given: ModelOptions = {}): Promise<Model> {
  checkKeys('options', given, [...OPEN_KEYS, ...RUN_KEYS, 'tokenizer', 'onProgress']);
  checkReadOptions(given);
  const options = snapshot(given);
  checkRunOptions(options);
  checkBoolean('tokenizer', options.tokenizer);
  return createModel(await withCheckpoint(source, options, (checkpoint) => readModel(checkpoint, options)));
}
