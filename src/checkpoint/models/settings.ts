/** A model's configuration, read with checks, and remembering what was read so that nothing is passed over. */

import { CheckpointError, quote } from '../error.js';
import { isObject, type JsonObject } from '../json.js';

export class Settings {
  /** The model's own name for its architecture. */
  readonly architecture: string | undefined;
  /** Whether these are the settings of a language model inside a multimodal one. */
  readonly multimodal: boolean;
  private readonly values: Map<string, unknown>;
  private readonly read = new Set<string>();

  constructor(config: JsonObject, overrides: JsonObject = {}) {
    const layers = [config, config.text_config, overrides, overrides.text_config].filter(isObject);
    this.values = new Map(layers.flatMap((layer) => Object.entries(layer)));
    this.multimodal = isObject(this.values.get('text_config'));
    this.architecture = this.string('model_type') ?? this.string('architecture');
  }

  /** A null counts as unset. */
  get(key: string): unknown {
    this.read.add(key);
    return this.values.get(key) ?? undefined;
  }

  string(key: string): string | undefined {
    return this.checked(key, 'a string', (value) => typeof value === 'string');
  }

  flag(key: string): boolean | undefined {
    return this.checked(key, 'true or false', (value) => typeof value === 'boolean');
  }

  positive(key: string): number | undefined {
    return this.checked(key, 'a positive number', (value) => Number.isFinite(value) && (value as number) > 0);
  }

  count(key: string): number | undefined {
    return this.checked(key, 'a whole number', (value) => Number.isSafeInteger(value) && (value as number) >= 0);
  }

  /** The first setting that matches, is switched on, and has not been read. */
  unread(pattern: RegExp): [key: string, value: unknown] | undefined {
    const isOn = (value: unknown): boolean => (Array.isArray(value) ? value.some(Boolean) : Boolean(value));
    return [...this.values].find(([key, value]) => pattern.test(key) && !this.read.has(key) && isOn(value));
  }

  private checked<T>(key: string, expected: string, isValid: (value: unknown) => boolean): T | undefined {
    const value = this.get(key);
    if (value === undefined || isValid(value)) return value as T | undefined;
    throw new CheckpointError(
      `the setting ${key} must be ${expected}, got ${quote(value)}. Pass config: { ${key}: … }.`,
    );
  }
}
