/** A model's configuration, read with checks, and remembering what was read so that nothing is passed over. */

import { CheckpointError, quote, quoteList } from '../error.js';
import { isObject, type JsonObject } from '../json.js';

/** Every real config.json has one of these, and none of them bears on a feed-forward layer. */
const WHOLE_CONFIG_KEYS = ['architectures', 'transformers_version', 'vocab_size'];

const entriesOf = (layers: readonly unknown[]): Map<string, unknown> =>
  new Map(layers.filter(isObject).flatMap((layer) => Object.entries(layer)));

export class Settings {
  /** The model's own name for its architecture. */
  readonly architecture: string | undefined;
  /** Whether these are the settings of a language model inside a multimodal one. */
  readonly multimodal: boolean;
  private readonly values: Map<string, unknown>;
  /** The keys whose values the caller has changed. */
  private readonly changed: readonly string[];
  /** The keys that only the outer part of a multimodal config has. */
  private readonly outer: readonly string[];
  private readonly read = new Set<string>();

  constructor(config: JsonObject, overrides: JsonObject = {}) {
    const stored = entriesOf([config, config.text_config]);
    const given = entriesOf([overrides, overrides.text_config]);
    this.values = new Map([...stored, ...given]);
    const inner = this.values.get('text_config');
    this.multimodal = isObject(inner);
    // A whole config.json that stands in for a missing one says much that is not about the layer.
    const standsIn = stored.size === 0 && WHOLE_CONFIG_KEYS.some((key) => given.has(key));
    const differs = (key: string): boolean =>
      given.get(key) != null && JSON.stringify(given.get(key)) !== JSON.stringify(stored.get(key));
    this.changed = standsIn ? [] : [...given.keys()].filter((key) => key !== 'text_config' && differs(key));
    const isOuter = (key: string): boolean => isObject(inner) && !(key in inner) && !this.changed.includes(key);
    this.outer = [...this.values.keys()].filter(isOuter);
    this.architecture = this.string('model_type') ?? this.string('architecture');
  }

  /** A null counts as unset. */
  get(key: string): unknown {
    this.read.add(key);
    return this.values.get(key) ?? undefined;
  }

  /** Leaves out what a multimodal config says outside its language model's part. */
  own(key: string): unknown {
    return this.outer.includes(key) ? undefined : this.get(key);
  }

  string(key: string): string | undefined {
    return this.checked(key, 'a string', (value) => typeof value === 'string');
  }

  flag(key: string): boolean | undefined {
    return this.checked(key, 'true or false', (value) => typeof value === 'boolean');
  }

  positive(key: string): number | undefined {
    const isValid = (value: unknown): boolean =>
      typeof value === 'number' && Math.fround(value) > 0 && Math.fround(value) < Infinity;
    return this.checked(key, 'a positive number within the range of float32', isValid);
  }

  count(key: string): number | undefined {
    return this.checked(key, 'a whole number', (value) => Number.isSafeInteger(value) && (value as number) >= 0);
  }

  /** The first setting that matches, is switched on, and has not been read. */
  unread(pattern: RegExp): [key: string, value: unknown] | undefined {
    const isOn = (value: unknown): boolean => (Array.isArray(value) ? value.some(Boolean) : Boolean(value));
    const matches = [...this.values].filter(([key]) => pattern.test(key) && !this.read.has(key));
    // To switch one off is a use of it.
    for (const [key, value] of matches) if (!isOn(value)) this.read.add(key);
    return matches.find(([, value]) => isOn(value));
  }

  /** To be called once everything has been read. */
  checkChangesWereRead(): void {
    const ignored = this.changed.filter((key) => !this.read.has(key));
    if (ignored.length === 0) return;
    throw new CheckpointError(
      `config sets ${quoteList(ignored)}, which would have no effect on this model. ` +
        `The settings that it reads are ${[...this.read].sort().join(', ')}.`,
    );
  }

  private checked<T>(key: string, expected: string, isValid: (value: unknown) => boolean): T | undefined {
    const value = this.get(key);
    if (value === undefined || isValid(value)) return value as T | undefined;
    throw new CheckpointError(
      `the setting ${key} must be ${expected}, got ${quote(value)}. Pass config: { ${key}: … }.`,
    );
  }
}
