/** Above what published models have, and low enough that a damaged file is refused before it exhausts time or memory. */

import { CheckpointError } from './error.js';

export const LIMITS = {
  /** As in the safetensors library. */
  'bytes of JSON': 100_000_000,
  /** Each may cost a hundred bytes of the heap. A tokenizer has one for each token and three for each merge. */
  'JSON values': 2 ** 22,
  'levels of JSON': 128,
  'bytes of header': 2 ** 28,
  tensors: 2 ** 19,
  settings: 2 ** 12,
  "characters in a tensor's name": 1024,
  'feed-forward layers': 4096,
  'tokens or merges': 2 ** 21,
  /** The most that SentencePiece allows. */
  'characters in a token': 512,
  /** The result has as many, and is written from one array of at most 4 GiB. */
  values: 2 ** 30,
};

export function checkLimit(label: string, count: number, what: keyof typeof LIMITS): void {
  if (count > LIMITS[what]) throw new CheckpointError(`${label} has ${count} ${what}; the limit is ${LIMITS[what]}`);
}
