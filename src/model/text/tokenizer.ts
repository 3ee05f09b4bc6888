/** A checkpoint's tokenizer, run by @huggingface/tokenizers. */

import type { Checkpoint } from '../../checkpoint/containers/open.js';
import { CheckpointError, quote } from '../../checkpoint/error.js';
import { isObject, type JsonObject } from '../../checkpoint/json.js';
import type { Settings } from '../../checkpoint/models/settings.js';
import { checkNumber, required } from '../../layers/check.js';
import { describeGgufTokenizer, type TokenizerDescription } from './vocabulary.js';

/** The library's messages quote the file, at any length. */
const LONGEST_REASON = 300;

export interface Tokenizer {
  /** With whatever the model expects at the start of a text. */
  encode(text: string): number[];
  /** Without special tokens. */
  decode(ids: readonly number[]): string;
  /** What stands for an empty prompt. */
  readonly start?: number;
  readonly stops: ReadonlySet<number>;
}

async function describeTokenizer(checkpoint: Checkpoint, settings: Settings): Promise<TokenizerDescription> {
  if (checkpoint.metadata) return describeGgufTokenizer(checkpoint.metadata);
  const json = await checkpoint.json('tokenizer.json');
  if (!json) {
    throw new CheckpointError(
      `there is no tokenizer.json beside ${checkpoint.label}. ` +
        "Put the model's own there, or use a GGUF file. From code, pass tokenizer: false to work with token ids alone.",
    );
  }
  const generation = await checkpoint.json('generation_config.json');
  const stops = [settings.get('eos_token_id'), generation?.eos_token_id].flat();
  return { json, start: settings.get('bos_token_id'), stops };
}

/** Marks the settings that `readTokenizer` will use as read, so that a caller may change them. */
export function claimTokenizerSettings(checkpoint: Checkpoint, settings: Settings): void {
  if (!checkpoint.metadata) for (const key of ['bos_token_id', 'eos_token_id']) settings.get(key);
}

/** Python's package refuses a merge of unknown tokens. This one would pass over it, and give other ids. */
function checkMerges({ model }: JsonObject, isToken: (token: string) => boolean): void {
  for (const merge of (model as { merges?: (string | string[])[] }).merges ?? []) {
    // Some files keep the first line of the merges.txt that they were made from.
    if (typeof merge === 'string' && merge.startsWith('#version')) continue;
    const parts = typeof merge === 'string' ? merge.split(' ') : merge;
    if (!parts.every(isToken)) throw new Error(`the merge ${quote(merge)} is of tokens that it lacks`);
  }
}

/** The library would cut a text into pieces of no length until memory ran out. */
function checkPreTokenizer(step: unknown): void {
  if (!isObject(step)) return;
  if (Array.isArray(step.pretokenizers)) step.pretokenizers.forEach(checkPreTokenizer);
  if (step.type !== 'FixedLength') return;
  const name = 'the length of a FixedLength pre-tokenizer';
  checkNumber(name, required(step.length), 'a positive integer', (n) => Number.isInteger(n) && n > 0);
}

export async function readTokenizer(checkpoint: Checkpoint, settings: Settings): Promise<Tokenizer> {
  const { json, start, stops } = await describeTokenizer(checkpoint, settings);
  const library = await import('@huggingface/tokenizers');
  /** The library checks little of a file as it builds, so a fault may show only when a text meets it. */
  function guarded<T>(use: () => T): T {
    try {
      return use();
    } catch (cause) {
      const reason = (cause as Error).message.slice(0, LONGEST_REASON);
      throw new CheckpointError(`the tokenizer of ${checkpoint.label} is damaged or cannot be used: ${reason}`, {
        cause,
      });
    }
  }
  guarded(() => checkPreTokenizer(json.pre_tokenizer));
  const inner = guarded(() => new library.Tokenizer(json, { clean_up_tokenization_spaces: false }));
  if (!checkpoint.metadata) guarded(() => checkMerges(json, (token) => inner.token_to_id(token) !== undefined));
  // An output layer is often padded with rows that stand for no token.
  const isKnown = (id: unknown): id is number => Number.isInteger(id) && inner.id_to_token(id as number) !== undefined;
  function encode(text: string): number[] {
    const { ids, tokens }: { ids: number[]; tokens: string[] } = inner.encode(text);
    const lost = ids.findIndex((id) => !Number.isInteger(id) || id < 0);
    if (lost >= 0) throw new Error(`the token ${quote(tokens[lost])} has no id`);
    return ids;
  }
  return {
    encode: (text) => guarded(() => encode(text)),
    decode(ids) {
      const known = ids.filter(isKnown);
      return known.length > 0 ? guarded(() => inner.decode(known, { skip_special_tokens: true })) : '';
    },
    start: isKnown(start) ? start : undefined,
    stops: new Set(stops.filter(isKnown)),
  };
}
