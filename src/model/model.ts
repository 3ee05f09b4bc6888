/** A loaded model's public calls. Every argument is checked here, before generated code sees it. */

import { checkOpenOptions, checkReadOptions, type ReadOptions } from '../checkpoint/options.js';
import { checkInteger, checkKeys, checkNumber, describe, required } from '../layers/check.js';
import type { LayerInfo } from '../layers/types.js';
import { generate } from './generate.js';
import { measurePerplexity } from './perplexity.js';
import type { Runner } from './runner.js';
import type { ModelShape } from './stored.js';
import type { Tokenizer } from './text/tokenizer.js';
import type { GenerateOptions, Model, PerplexityOptions, Prompt } from './types.js';

export const DEFAULTS = { maxTokens: 256, temperature: 0.8, topP: 0.95, context: 512 };

/** The shortest window that has a token to score. */
const SHORTEST_WINDOW = 3;
/** 4 GiB, the most that an array holds in Node 20. */
const MOST_LOGITS = 2 ** 30;

export interface ModelParts {
  readonly shape: ModelShape;
  /** The setting that limits the context. */
  readonly contextSetting: string;
  readonly architecture: string;
  readonly parameterCount: number;
  readonly tokenizer?: Tokenizer;
  readonly runner: Runner;
  info(): LayerInfo;
}

export function checkGenerateOptions(options: GenerateOptions): void {
  checkKeys('options', options, ['maxTokens', 'temperature', 'topP', 'seed', 'signal']);
  const { maxTokens, temperature, topP, seed, signal } = options;
  checkInteger('maxTokens', maxTokens, 1, Number.MAX_SAFE_INTEGER);
  checkNumber('temperature', temperature, 'a finite number from 0', (n) => n >= 0 && Number.isFinite(n));
  checkNumber('topP', topP, 'a number above 0 and at most 1', (n) => n > 0 && n <= 1);
  checkInteger('seed', seed, 0, Number.MAX_SAFE_INTEGER);
  checkOpenOptions({ signal });
}

export function createModel(parts: ModelParts): Model {
  const { shape, contextSetting, architecture, parameterCount, tokenizer, runner } = parts;
  const { vocabularySize, contextLength } = shape;

  function needTokenizer(): Tokenizer {
    if (tokenizer) return tokenizer;
    throw new TypeError('text needs a tokenizer, but the model was loaded with tokenizer: false. Pass token ids.');
  }

  function encode(text: string): number[] {
    if (typeof text !== 'string') throw new TypeError(`text must be a string, got ${describe(text)}`);
    return needTokenizer().encode(text);
  }

  /** A copy, so that the ids which were checked are the ids which are used. */
  function checkIds(name: string, given: unknown, expected = 'text or an array of token ids'): Uint32Array {
    if (!Array.isArray(given) && !(given instanceof Int32Array) && !(given instanceof Uint32Array)) {
      throw new TypeError(`${name} must be ${expected}, got ${describe(given)}`);
    }
    return Uint32Array.from(given, (id, index) => {
      if (!(Number.isInteger(id) && id >= 0 && id < vocabularySize)) {
        checkInteger(`token ${index} of ${name}`, required(id), 0, vocabularySize - 1);
      }
      return id;
    });
  }

  function checkPrompt(prompt: Prompt): Uint32Array {
    runner.current();
    const given = typeof prompt === 'string' ? encode(prompt) : prompt;
    const isBlank = typeof prompt === 'string' && given.length === 0 && tokenizer?.start !== undefined;
    const ids = checkIds('prompt', isBlank ? [tokenizer.start] : given);
    if (ids.length >= 1 && ids.length <= contextLength) return ids;
    throw new RangeError(
      `prompt must have from 1 to ${contextLength} tokens (the model's ${contextSetting}), got ${ids.length}`,
    );
  }

  async function logits(prompt: Prompt): Promise<Float32Array> {
    const ids = checkPrompt(prompt);
    const most = Math.floor(MOST_LOGITS / vocabularySize);
    if (ids.length > most) throw new RangeError(`logits are given for at most ${most} tokens, got ${ids.length}`);
    return runner.withSequence(undefined, (decoder, sequence) => decoder.allLogits(sequence, ids));
  }

  async function perplexity(text: Prompt, options: PerplexityOptions = {}): ReturnType<Model['perplexity']> {
    checkKeys('options', options, ['context', 'signal', 'onProgress']);
    const { context = Math.min(DEFAULTS.context, contextLength), signal, onProgress } = options;
    checkInteger('context', context, SHORTEST_WINDOW, contextLength);
    checkReadOptions({ signal, onProgress } as ReadOptions);
    const ids = checkIds('text', typeof text === 'string' ? encode(text) : text);
    if (ids.length < SHORTEST_WINDOW) {
      throw new RangeError(`text must have at least ${SHORTEST_WINDOW} tokens, got ${ids.length}`);
    }
    const start = tokenizer && tokenizer.encode('')[0] === ids[0] ? ids[0] : undefined;
    return measurePerplexity(runner, ids, start, { context: Math.min(context, ids.length), signal, onProgress });
  }

  const dispose = (): void => runner.dispose();
  return Object.freeze<Model>({
    ...shape,
    architecture,
    parameterCount,
    get info() {
      return parts.info();
    },
    encode,
    decode: (ids) => needTokenizer().decode([...checkIds('ids', ids, 'an array of token ids')]),
    generate(prompt, given = {}) {
      checkGenerateOptions(given);
      const { maxTokens = DEFAULTS.maxTokens, temperature = DEFAULTS.temperature, topP = DEFAULTS.topP } = given;
      const { seed = Math.floor(Math.random() * 2 ** 32), signal } = given;
      const request = { prompt: checkPrompt(prompt), maxTokens, temperature, topP, seed, signal };
      return generate(runner, shape, tokenizer, request);
    },
    logits,
    perplexity,
    dispose,
    [Symbol.dispose]: dispose,
  });
}
