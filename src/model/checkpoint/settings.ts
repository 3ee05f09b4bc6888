/** What a checkpoint's settings say of the decoder. One that would change its function unheeded is refused by name. */

import type { Checkpoint, Format } from '../../checkpoint/containers/open.js';
import { CheckpointError, quote } from '../../checkpoint/error.js';
import { isObject } from '../../checkpoint/json.js';
import { Settings } from '../../checkpoint/models/settings.js';
import { range } from '../../compiler/builder.js';
import type { ModelShape } from '../stored.js';
import { type Family, families, SETTINGS } from './families.js';

export interface DecoderSettings {
  readonly family: Family;
  readonly shape: Omit<ModelShape, 'vocabularySize'>;
  /** The setting that limits the context. */
  readonly contextSetting: string;
  readonly epsilon: number;
  readonly frequencies: Float32Array;
}

const LIMITS = { layers: 1024, dModel: 2 ** 16, heads: 1024, keyValueHeads: 1024, headSize: 512 };
/** Above this, a float32 cannot tell one position from the next. */
const LONGEST_CONTEXT = 2 ** 24;
const DEFAULT_EPSILON = 1e-6;
/** Both name the order of rows that a family's GGUF files have anyway. */
const GGUF_LAYOUTS = ['reference', 'Meta AI original pth'];

/** Settings with such names bear on attention, positions, norms or logits. */
const MEANINGFUL = /rope|rotary|att(n|ention)|window|alibi|norm|cap|scal|multiplier|clip|parallel_res/;
/** Those among them that bear only on training or on speed. */
const HARMLESS = /dropout|_impl|flash|max_window_layers|^rope\.scaling\.(finetuned|original_context_length)$/;

function unsupported(key: string, value: unknown, remedy?: string): CheckpointError {
  const fault = `the model sets ${quote(key)} to ${quote(value)}, which the decoder does not implement`;
  return new CheckpointError(remedy ? `${fault}. ${remedy}` : fault);
}

function expectOnly(settings: Settings, key: string, expected: unknown): void {
  const value = settings.get(key) ?? expected;
  if (value !== expected) throw unsupported(key, value);
}

function required(value: number | undefined, key: string): number {
  if (value !== undefined) return value;
  throw new CheckpointError(`the model lacks the setting ${key}`);
}

function findFamily({ label, format }: Checkpoint, { architecture }: Settings): Family {
  const known = families[format];
  if (architecture && Object.hasOwn(known, architecture)) return known[architecture];
  const found = architecture ? `the architecture ${quote(architecture)}` : 'no config that names its architecture';
  throw new CheckpointError(`${label} has ${found}. The decoder runs ${Object.keys(known).join(', ')}.`);
}

function readSizes(settings: Settings, format: Format): Record<keyof typeof LIMITS, number> {
  function size(name: keyof typeof LIMITS, fallback?: number): number {
    const key = SETTINGS[name][format];
    const value = required(settings.count(key) ?? fallback, key);
    if (value >= 1 && value <= LIMITS[name]) return value;
    throw new CheckpointError(`the setting ${key} must be from 1 to ${LIMITS[name]}, got ${value}`);
  }
  const [layers, dModel, heads] = [size('layers'), size('dModel'), size('heads')];
  const [keyValueHeads, headSize] = [size('keyValueHeads', heads), size('headSize', Math.floor(dModel / heads))];
  if (heads % keyValueHeads !== 0) {
    const key = SETTINGS.keyValueHeads[format];
    throw new CheckpointError(`the setting ${key} must divide the ${heads} heads, got ${keyValueHeads}`);
  }
  if (headSize % 2 !== 0) throw new CheckpointError(`rotary positions need an even head size, got ${headSize}`);
  return { layers, dModel, heads, keyValueHeads, headSize };
}

/** Llama 3 slows the waves that are longer than its first context, keeps the short ones, and blends those between. */
function llama3Divisor(rope: Settings): (frequency: number) => number {
  const keys = ['factor', 'low_freq_factor', 'high_freq_factor', 'original_max_position_embeddings'];
  const [factor, low, high, context] = keys.map((key) => required(rope.positive(key), key));
  if (high <= low) throw new CheckpointError(`high_freq_factor must be above low_freq_factor (${low}), got ${high}`);
  return (frequency) => {
    const kept = Math.min(1, Math.max(0, ((context * frequency) / (2 * Math.PI) - low) / (high - low)));
    return 1 / ((1 - kept) / factor + kept);
  };
}

interface Rotation {
  readonly theta?: number;
  divisor(frequency: number): number;
}

function configRotation(settings: Settings): Rotation {
  // transformers 5 renamed the setting, and moved the base into it.
  const [before, after] = [settings.get('rope_scaling'), settings.get('rope_parameters')];
  if (before && after && JSON.stringify(before) !== JSON.stringify(after)) {
    throw new CheckpointError(`rope_scaling must agree with rope_parameters (${quote(after)}), got ${quote(before)}`);
  }
  const [key, given] = before ? ['rope_scaling', before] : ['rope_parameters', after ?? {}];
  if (!isObject(given)) throw unsupported(key, given);
  const rope = new Settings(given);
  const [newer, older] = [rope.string('rope_type'), rope.string('type')];
  const type = newer ?? older ?? 'default';
  if (!['default', 'linear', 'llama3'].includes(type)) throw unsupported(`${key}.rope_type`, type);
  const factor = type === 'linear' ? required(rope.positive('factor'), `${key}.factor`) : 1;
  const divisor = type === 'llama3' ? llama3Divisor(rope) : () => factor;
  const [inner, outer] = [rope.positive('rope_theta'), settings.positive('rope_theta')];
  for (const part of [settings, rope]) expectOnly(part, 'partial_rotary_factor', 1);
  const [extra, value] = rope.unread(/./) ?? [];
  if (extra) throw unsupported(`${key}.${extra}`, value);
  if (inner && outer && inner !== outer) {
    throw new CheckpointError(`rope_theta must agree with ${key}.rope_theta (${inner}), got ${outer}`);
  }
  return { theta: inner ?? outer, divisor };
}

function ggufRotation(settings: Settings, headSize: number): Rotation {
  for (const key of ['rope.dimension_count', 'attention.value_length']) expectOnly(settings, key, headSize);
  expectOnly(settings, 'attention.causal', true);
  const layout = settings.string('tensor_data_layout') ?? GGUF_LAYOUTS[0];
  if (!GGUF_LAYOUTS.includes(layout)) throw unsupported('tensor_data_layout', layout);
  const type = settings.string('rope.scaling.type') ?? 'linear';
  if (type !== 'none' && type !== 'linear') throw unsupported('rope.scaling.type', type);
  // Older files have the second key. In GGUF a zero means that a number is not set.
  const [factor = 1] = ['rope.scaling.factor', 'rope.scale_linear'].flatMap((key) =>
    settings.get(key) ? (settings.positive(key) ?? []) : [],
  );
  return { theta: settings.positive('rope.freq_base'), divisor: () => (type === 'none' ? 1 : factor) };
}

/** Until a sequence outgrows a sliding window, the window hides nothing. So the context ends there. */
function readContext(settings: Settings, format: Format, family: Family): [length: number, setting: string] {
  const [lengthKey, windowKey] = [SETTINGS.contextLength[format], SETTINGS.window[format]];
  const length = Math.min(LONGEST_CONTEXT, required(settings.count(lengthKey) || undefined, lengthKey));
  const window = settings.count(windowKey) || Infinity;
  const slides = format === 'gguf' || !family.windowIsOptional || settings.flag('use_sliding_window');
  const types = settings.get('layer_types') ?? [];
  if (!Array.isArray(types) || types.some((type) => type !== 'full_attention' && type !== 'sliding_attention')) {
    throw unsupported('layer_types', types);
  }
  return slides && window < length ? [window, windowKey] : [length, lengthKey];
}

export function readSettings(checkpoint: Checkpoint, settings: Settings): DecoderSettings {
  const { format } = checkpoint;
  const family = findFamily(checkpoint, settings);
  const sizes = readSizes(settings, format);
  const [contextLength, contextSetting] = readContext(settings, format, family);
  const { headSize } = sizes;
  const { theta = family.theta, divisor } =
    format === 'gguf' ? ggufRotation(settings, headSize) : configRotation(settings);
  expectOnly(settings, 'is_causal', true);
  // Rounded at the same steps as in transformers, since a late position magnifies the last bit.
  const frequencies = Float32Array.from(range(headSize / 2), (pair) => {
    const frequency = Math.fround(1 / Math.fround(theta ** Math.fround((2 * pair) / headSize)));
    return frequency / divisor(frequency);
  });
  const epsilon = settings.positive(SETTINGS.epsilon[format]) ?? DEFAULT_EPSILON;
  return { family, shape: { ...sizes, contextLength }, contextSetting, epsilon, frequencies };
}

/** To be called once the feed-forward layers have read their settings too. */
export function checkNoSettingIsLeft(settings: Settings): void {
  for (let left = settings.unread(MEANINGFUL); left; left = settings.unread(MEANINGFUL)) {
    const [key, value] = left;
    if (!HARMLESS.test(key)) throw unsupported(key, value, 'If it has no effect, set it to null in `config`.');
    settings.get(key);
  }
}
