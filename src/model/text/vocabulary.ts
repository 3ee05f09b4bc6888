/** Rewrites a GGUF file's vocabulary as the tokenizer.json that it was made from. */

import { LongArray } from '../../checkpoint/containers/gguf.js';
import { CheckpointError, quote } from '../../checkpoint/error.js';
import type { JsonObject } from '../../checkpoint/json.js';
import { checkLimit } from '../../checkpoint/limits.js';

/** A GGUF file may name only a chat turn's end. As in llama.cpp, these end a text too. */
const END_TOKENS = ['<|endoftext|>', '<|im_end|>', '<|end_of_text|>', '<|eot_id|>', '<|eom_id|>'];

/** What a tokenizer is built from, in either format. */
export interface TokenizerDescription {
  readonly json: JsonObject;
  /** The id that stands for an empty prompt, and those that end a text. They are as the files give them, unchecked. */
  readonly start: unknown;
  readonly stops: readonly unknown[];
}

// ggml's token types.
const NORMAL = 1;
const UNKNOWN = 2;
const CONTROL = 3;
const USER_DEFINED = 4;
const UNUSED = 5;

const SPACE = '▁';
const CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const LEAD = String.raw`[^\r\n\p{L}\p{N}]?`;
const UPPER = String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`;
const LOWER = String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`;
const MARKS = String.raw` ?[^\s\p{L}\p{N}]+`;
const SPACES = String.raw`\s*[\r\n]+|\s+(?!\S)|\s+`;

interface Splitting {
  readonly steps: readonly JsonObject[];
  readonly normalizer?: JsonObject;
  /** Whether a word that is itself a token skips the merges. */
  readonly wholeWords?: boolean;
  readonly addsStart?: boolean;
}

const bytes = (useRegex: boolean): JsonObject => ({ type: 'ByteLevel', add_prefix_space: false, use_regex: useRegex });
const byPattern = (...choices: string[]): JsonObject[] => [
  { type: 'Split', pattern: { Regex: choices.join('|') }, behavior: 'Isolated', invert: false },
  bytes(false),
];
const words = (digits: string): JsonObject[] =>
  byPattern(CONTRACTIONS, String.raw`${LEAD}\p{L}+`, digits, String.raw`${MARKS}[\r\n]*`, SPACES);

const llama3: Splitting = { steps: words(String.raw`\p{N}{1,3}`), wholeWords: true, addsStart: true };
const qwen2: Splitting = { steps: words(String.raw`\p{N}`), normalizer: { type: 'NFC' } };

/** A GGUF file only names the way that text is cut into words, in `tokenizer.ggml.pre`. */
const SPLITTINGS: Readonly<Record<string, Splitting>> = {
  'gpt-2': { steps: [bytes(true)] },
  smollm: { steps: [{ type: 'Digits', individual_digits: true }, bytes(true)] },
  'llama-bpe': llama3,
  'llama-v3': llama3,
  llama3,
  qwen2,
  'deepseek-r1-qwen': qwen2,
  tekken: {
    steps: byPattern(
      `${LEAD}${UPPER}*${LOWER}+`,
      `${LEAD}${UPPER}+${LOWER}*`,
      String.raw`\p{N}|${MARKS}[\r\n/]*`,
      SPACES,
    ),
    wholeWords: true,
    addsStart: true,
  },
};

interface Form {
  readonly addsStart?: boolean;
  readonly model: JsonObject;
  readonly normalizer: JsonObject | null;
  readonly pre_tokenizer: JsonObject | null;
  readonly decoder: JsonObject;
}

function byteLevel(pre: unknown, merges: readonly string[]): Form {
  if (!Object.hasOwn(SPLITTINGS, String(pre))) {
    const known = Object.keys(SPLITTINGS).join(', ');
    throw new CheckpointError(`tokenizer.ggml.pre must be one of ${known}, got ${quote(pre)}`);
  }
  const { steps, normalizer = null, wholeWords, addsStart } = SPLITTINGS[String(pre)];
  const pre_tokenizer = { type: 'Sequence', pretokenizers: steps };
  return { addsStart, model: { merges, ignore_merges: wholeWords }, normalizer, pre_tokenizer, decoder: bytes(false) };
}

/** SentencePiece joins the pair whose result scores highest, so every way to cut a piece in two is a merge. */
function sentencePiece(pieces: ReadonlyMap<string, number>, spaceFirst: boolean, unknown?: string): Form {
  const merges: string[][] = [];
  for (const [piece] of [...pieces].sort((a, b) => b[1] - a[1])) {
    checkLimit('the vocabulary', piece.length, 'characters in a token');
    for (let cut = 1; cut < piece.length; cut++) {
      const left = piece.slice(0, cut);
      if (pieces.has(left) && pieces.has(piece.slice(cut))) merges.push([left, piece.slice(cut)]);
    }
  }
  const replace = (from: string, content: string): JsonObject => ({
    type: 'Replace',
    pattern: { String: from },
    content,
  });
  const [prepend, strip] = spaceFirst
    ? [[{ type: 'Prepend', prepend: SPACE }], [{ type: 'Strip', content: ' ', start: 1, stop: 0 }]]
    : [[], []];
  return {
    addsStart: true,
    model: { merges, byte_fallback: true, unk_token: unknown },
    normalizer: { type: 'Sequence', normalizers: [...prepend, replace(' ', SPACE)] },
    pre_tokenizer: null,
    decoder: {
      type: 'Sequence',
      decoders: [replace(SPACE, ' '), { type: 'ByteFallback' }, { type: 'Fuse' }, ...strip],
    },
  };
}

export async function describeGgufTokenizer(metadata: ReadonlyMap<string, unknown>): Promise<TokenizerDescription> {
  const get = (key: string): unknown => metadata.get(`tokenizer.ggml.${key}`);
  async function list<T>(key: string, type: 'string' | 'number', length?: number): Promise<T[]> {
    const stored = get(key);
    const values = stored instanceof LongArray ? await stored.read() : stored;
    const fits = Array.isArray(values) && values.length === (length ?? values.length);
    if (fits && values.every((value) => typeof value === type)) return values;
    const expected = `an array of ${length === undefined ? '' : `${length} `}${type}s`;
    throw new CheckpointError(`tokenizer.ggml.${key} must be ${expected}, got ${quote(stored)}`);
  }
  const kind = get('model');
  if (kind !== 'llama' && kind !== 'gpt2') {
    throw new CheckpointError(`tokenizer.ggml.model must be llama or gpt2, got ${quote(kind)}`);
  }
  const tokens = await list<string>('tokens', 'string');
  // The format lets a file leave the types out. Then only the tokens that it names are special.
  const unknown = get('unknown_token_id');
  const special = ['bos', 'eos', 'eot', 'eom', 'padding'].map((name) => get(`${name}_token_id`));
  const types =
    get('token_type') === undefined
      ? tokens.map((_, id) => (id === unknown ? UNKNOWN : special.includes(id) ? CONTROL : NORMAL))
      : await list<number>('token_type', 'number', tokens.length);
  async function scoredPieces(): Promise<Map<string, number>> {
    const scores = await list<number>('scores', 'number', tokens.length);
    const pieces = new Map<string, number>();
    for (const [id, token] of tokens.entries()) if (types[id] === NORMAL) pieces.set(token, scores[id]);
    return pieces;
  }
  const { addsStart, model, ...steps } =
    kind === 'gpt2'
      ? byteLevel(get('pre'), await list<string>('merges', 'string'))
      : sentencePiece(await scoredPieces(), get('add_space_prefix') !== false, tokens[types.indexOf(UNKNOWN)]);

  const start = get('bos_token_id');
  const startToken = typeof start === 'number' && (get('add_bos_token') ?? addsStart) ? tokens[start] : undefined;
  const vocab: Record<string, number> = Object.create(null);
  for (const [id, token] of tokens.entries()) if (types[id] !== UNUSED) vocab[token] = id;
  const text = { Sequence: { id: 'A', type_id: 0 } };
  const json = {
    ...steps,
    model: { ...model, type: 'BPE', vocab },
    added_tokens: tokens.flatMap((content, id) =>
      content && [UNKNOWN, CONTROL, USER_DEFINED].includes(types[id])
        ? [{ id, content, special: types[id] !== USER_DEFINED, normalized: false }]
        : [],
    ),
    post_processor: startToken
      ? { type: 'TemplateProcessing', single: [{ SpecialToken: { id: startToken, type_id: 0 } }, text] }
      : null,
  };
  const named = ['eos', 'eot', 'eom'].map((name) => get(`${name}_token_id`));
  // Where every text begins with the start token, another one begins the next text.
  return { json, start, stops: [...named, ...END_TOKENS.map((end) => tokens.indexOf(end)), startToken && start] };
}
