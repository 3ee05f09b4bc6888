/** Flags that several subcommands share, and parsers for their values. */

import { Argument, type Command, InvalidArgumentError, Option } from 'commander';
import type { GateOptions, RunOptions } from '../index.js';
import { BACKENDS, COMPUTES, DTYPES } from '../layers/options.js';
import { variants } from '../math/gates.js';

export const DEFAULT_MODEL_WIDTH = 512;
export const CHECKPOINT_FORMS = 'a safetensors or GGUF file, a folder, a URL, or hf:owner/name[/file]';

export function positiveInteger(text: string): number {
  if (/^[1-9]\d*$/.test(text) && Number.isSafeInteger(Number(text))) return Number(text);
  throw new InvalidArgumentError('Expected a whole number from 1.');
}

export function finiteNumber(text: string): number {
  if (text.trim() !== '' && Number.isFinite(Number(text))) return Number(text);
  throw new InvalidArgumentError('Expected a number.');
}

export function wholeNumber(text: string): number {
  if (/^\d+$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Expected a whole number from 0.');
}

export const multiple =
  (of: number, most: number) =>
  (text: string): number => {
    const value = positiveInteger(text);
    if (value % of === 0 && value <= most) return value;
    throw new InvalidArgumentError(`Expected ${of > 1 ? `a multiple of ${of}, ` : ''}at most ${most}.`);
  };

export const between =
  (low: number, high: number) =>
  (text: string): number => {
    const value = finiteNumber(text);
    if (value > low && value <= high) return value;
    throw new InvalidArgumentError(`Expected a number above ${low} and at most ${high}.`);
  };

export function filePath(text: string): string {
  if (text !== '') return text;
  throw new InvalidArgumentError('Expected a path.');
}

function json(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    throw new InvalidArgumentError('Expected JSON, such as {"hidden_act": "silu"}.');
  }
}

export const configOption = (): Option =>
  new Option('--config <json>', "settings that replace or stand in for the model's own").argParser(json);

export const modelWidthArgument = (): Argument =>
  new Argument('[dModel]', 'the model width').argParser(positiveInteger).default(DEFAULT_MODEL_WIDTH);

export const hiddenOption = (): Option =>
  new Option('--hidden <width>', 'the hidden width (default: the two-thirds rule)').argParser(positiveInteger);

export const dtypeOption = (): Option => {
  const option = new Option('--dtype <type>', 'how the weights are held').choices(DTYPES);
  const choose = option.parseArg as (text: string, previous: string) => string;
  // GGUF files have their types in capitals.
  return option.argParser((text, previous: string) => choose(text.toLowerCase(), previous));
};

export const backendOption = (backends: readonly string[] = BACKENDS): Option =>
  new Option('--backend <name>', 'what runs the kernels').choices(backends);

export const threadsOption = (usual = 'one for each core'): Option =>
  new Option('--threads <count>', `the most threads to use (default: ${usual})`).argParser(positiveInteger);

/** The flags that are the library's options of the same names. */
export type LayerFlags<Run = RunOptions> = GateOptions & Run;

export function addRunFlags(command: Command, backends?: readonly string[]): Command {
  return command
    .addOption(dtypeOption())
    .addOption(new Option('--compute <type>', 'what activations are rounded to').choices(COMPUTES))
    .addOption(backendOption(backends))
    .addOption(threadsOption());
}

export function addLayerFlags(command: Command, backends?: readonly string[]): Command {
  command
    .optionsGroup('Layer:')
    .addOption(new Option('--variant <name>', 'the activation').choices(Object.keys(variants)))
    .option('--beta <number>', 'β of z·σ(βz)', finiteNumber)
    .option('--limit <number>', 'the clamp of swiglu-clamped', finiteNumber);
  return addRunFlags(command, backends);
}
