/** The public face of a language model. */

import type { OpenOptions } from '../checkpoint/options.js';
import type { Progress } from '../checkpoint/progress.js';
import type { RunOptions } from '../layers/options.js';
import type { LayerInfo } from '../layers/types.js';
import type { ModelShape } from './stored.js';

export interface ModelOptions extends OpenOptions, RunOptions {
  /** With false no tokenizer is read, and the model takes and gives token ids alone. */
  tokenizer?: boolean;
  onProgress?(progress: Progress): void;
}

/** Text, or token ids. */
export type Prompt = string | readonly number[] | Int32Array | Uint32Array;

export interface GenerateOptions {
  /** Default: 256. */
  maxTokens?: number;
  /** 0 always takes the likeliest token. Default: 0.8. */
  temperature?: number;
  /** Draws among the likeliest tokens that add up to this probability. Default: 0.95. */
  topP?: number;
  /** Default: a random one, which `stats` gives. */
  seed?: number;
  signal?: AbortSignal;
}

export interface GeneratedToken {
  readonly id: number;
  /** Whole characters only, so it is empty for a token that holds the first bytes of one. */
  readonly text: string;
}

export interface PhaseStats {
  /** How many went through the model. */
  tokens: number;
  milliseconds: number;
  /** The part of the time that was spent in feed-forward blocks. */
  feedForwardShare: number;
}

export interface GenerationStats {
  readonly seed: number;
  readonly prompt: PhaseStats;
  /** The prompt gives the first new token, so this counts one fewer than were generated. */
  readonly generation: PhaseStats;
  /** Set with the last token: the model ended its text, or a limit was reached. */
  stopReason?: 'end' | 'maxTokens' | 'contextLength';
}

export interface Generation extends AsyncGenerator<GeneratedToken, void, undefined> {
  /** Up to date after each token. Time in the caller's loop is left out. */
  readonly stats: Readonly<GenerationStats>;
}

export interface PerplexityOptions {
  /** Tokens in each window. Default: 512, or the model's context if that is shorter. */
  context?: number;
  signal?: AbortSignal;
  /** Called after each window, with the result so far. */
  onProgress?(progress: Perplexity & { readonly totalWindows: number }): void;
}

export interface Perplexity {
  readonly perplexity: number;
  readonly standardError: number;
  readonly context: number;
  readonly windows: number;
  readonly scoredTokens: number;
}

export interface Model extends Disposable, ModelShape {
  /** As the checkpoint names it. */
  readonly architecture: string;
  readonly parameterCount: number;
  readonly info: LayerInfo;
  /** With the start token, if the model expects one. */
  encode(text: string): number[];
  /** Without special tokens. */
  decode(ids: Exclude<Prompt, string>): string;
  /** Continues the prompt as it stands: no chat template is applied. */
  generate(prompt: Prompt, options?: GenerateOptions): Generation;
  /** The logits after each token, as tokens × vocabularySize. */
  logits(prompt: Prompt): Promise<Float32Array>;
  /** As llama.cpp measures it: the text is cut into windows, and the second half of each is scored. */
  perplexity(text: Prompt, options?: PerplexityOptions): Promise<Perplexity>;
  dispose(): void;
}
