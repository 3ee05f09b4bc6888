/** One HTTP request, repeated where a failure may pass. */

import { CheckpointError } from '../error.js';
import { authorization, environment, hubAdvice } from './access.js';

const ATTEMPTS = 4;
const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 30_000;
const LONGEST_SILENCE_SECONDS = 30;

/** Nothing larger is held from one answer. It limits the files on a server that ignores ranges. */
const LARGEST_BODY_BYTES = 256 * 2 ** 20;

/** No answer came, as when there is no network. */
export class UnreachableError extends CheckpointError {}

export interface Reply {
  readonly status: number;
  readonly headers: Headers;
  /** Whether a browser shows only some of the headers, as it does those of another origin. */
  readonly foreign: boolean;
  /** Empty unless the request succeeded. */
  readonly body: Uint8Array;
}

/** A query may hold a signature, so messages leave it out. */
export const labelOf = (url: URL): string => url.origin + url.pathname;

export function refusal(url: URL, { status, headers }: Reply): CheckpointError {
  const advice = status === 429 ? ['Too many requests: try again later.'] : hubAdvice(url, status, headers);
  return new CheckpointError([`${labelOf(url)} answered with HTTP ${status}.`, ...advice].join(' '));
}

/** In milliseconds, and zero if the server does not say. The Hub gives the seconds until its limit resets. */
function statedWait(headers: Headers): number {
  const stated = headers.get('retry-after') ?? /\br=0\s*;\s*t=(\d+)/.exec(headers.get('ratelimit') ?? '')?.[1] ?? '';
  return 1000 * Number(stated) || Math.max(0, Date.parse(stated) - Date.now()) || 0;
}

async function readBody(url: URL, response: Response, onChunk: () => void): Promise<Uint8Array> {
  const tooLarge = (): CheckpointError =>
    new CheckpointError(
      `${labelOf(url)} is over ${LARGEST_BODY_BYTES / 2 ** 20} MiB and its server ignores range requests. ` +
        'Download it and pass its path.',
    );
  if (Number(response.headers.get('content-length')) > LARGEST_BODY_BYTES) throw tooLarge();
  const chunks: Uint8Array[] = [];
  let length = 0;
  const reader = response.body?.getReader();
  for (let next = await reader?.read(); next?.value; next = await reader?.read()) {
    onChunk();
    length += next.value.length;
    if (length > LARGEST_BODY_BYTES) throw tooLarge();
    chunks.push(next.value);
  }
  const body = new Uint8Array(length);
  let offset = 0;
  for (const chunk of chunks) {
    body.set(chunk, offset);
    offset += chunk.length;
  }
  return body;
}

async function attempt(
  url: URL,
  method: string,
  headers: Record<string, string>,
  signal?: AbortSignal,
): Promise<Reply> {
  const seconds = Number(
    /^[1-9]\d{0,5}$/.exec(environment('HF_HUB_DOWNLOAD_TIMEOUT') ?? '') ?? LONGEST_SILENCE_SECONDS,
  );
  const connection = new AbortController();
  const abort = (): void => connection.abort(new Error(`nothing came for ${seconds} s`));
  let timer = setTimeout(abort, 1000 * seconds);
  const restartTimer = (): void => {
    clearTimeout(timer);
    timer = setTimeout(abort, 1000 * seconds);
  };
  signal?.addEventListener('abort', abort);
  try {
    const response = await fetch(url, {
      method,
      headers,
      signal: connection.signal,
    });
    const body = response.ok && method === 'GET' ? await readBody(url, response, restartTimer) : new Uint8Array();
    return { status: response.status, headers: response.headers, foreign: response.type === 'cors', body };
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener('abort', abort);
    // Frees the connection of a body that was left unread.
    connection.abort();
  }
}

/** Ends early when the signal is aborted. */
function pause(milliseconds: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const finish = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener('abort', finish);
      resolve();
    };
    const timer = setTimeout(finish, milliseconds);
    signal?.addEventListener('abort', finish);
  });
}

export async function request(
  url: URL,
  headers: Record<string, string>,
  signal?: AbortSignal,
  method = 'GET',
): Promise<Reply> {
  const sent = { ...headers, ...(await authorization(url)) };
  for (let count = 1; ; count++) {
    signal?.throwIfAborted();
    let wait = FIRST_PAUSE_MS * 3 ** (count - 1);
    try {
      const reply = await attempt(url, method, sent, signal);
      if (reply.status !== 429 && reply.status < 500) return reply;
      wait = Math.max(statedWait(reply.headers), wait);
      if (count === ATTEMPTS || wait > LONGEST_PAUSE_MS) throw refusal(url, reply);
    } catch (cause) {
      signal?.throwIfAborted();
      if (cause instanceof CheckpointError) throw cause;
      // `fetch` says only "fetch failed", and keeps the reason in its own cause.
      const { message } = ((cause as Error).cause ?? cause) as Error;
      // A browser does not tell a page that CORS was the reason.
      const hint = globalThis.origin && globalThis.origin !== url.origin ? '. Does its server allow CORS?' : '';
      if (count === ATTEMPTS)
        throw new UnreachableError(`the connection to ${labelOf(url)} failed: ${message}${hint}`, { cause });
    }
    await pause(wait, signal);
  }
}
