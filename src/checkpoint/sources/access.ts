/** The Hub's address, what is sent to it alone, and what its refusals mean. */

import { CheckpointError, quote } from '../error.js';
import { savedToken } from './home.js';

/** The first of these variables that is set. */
export const environment = (...names: string[]): string | undefined =>
  names.map((name) => globalThis.process?.env?.[name]).find(Boolean);

export const isSwitchedOn = (...names: string[]): boolean => /^(1|true|yes|on)$/i.test(environment(...names) ?? '');

export function hubEndpoint(): URL {
  const endpoint = environment('HF_ENDPOINT') ?? 'https://huggingface.co';
  if (!/^https?:/i.test(endpoint) || !URL.canParse(endpoint)) {
    throw new TypeError('HF_ENDPOINT must be a URL, such as https://huggingface.co');
  }
  return new URL(endpoint.replace(/\/*$/, '/'));
}

const isOnHub = (url: URL): boolean => url.origin === hubEndpoint().origin;

/** `fetch` itself drops this header when a redirect leads to another origin. */
export async function authorization(url: URL): Promise<Record<string, string>> {
  if (!isOnHub(url) || isSwitchedOn('HF_HUB_DISABLE_IMPLICIT_TOKEN')) return {};
  const token = environment('HF_TOKEN', 'HUGGING_FACE_HUB_TOKEN')?.trim() || (await savedToken())?.trim();
  if (!token) return {};
  // Otherwise `fetch` would refuse it, with the token in its message.
  if (!/^[!-~]+$/.test(token)) {
    throw new CheckpointError('HF_TOKEN, or the saved token, must be printable ASCII without spaces');
  }
  return { authorization: `Bearer ${token}` };
}

/** A 404 from the Hub may mean that the whole model or revision is missing, and not just the file. */
export const lacksMore = (headers: Headers): boolean =>
  /^(Repo|Revision)NotFound$/.test(headers.get('x-error-code') ?? '');

export function hubAdvice(url: URL, status: number, headers: Headers): string[] {
  if (!isOnHub(url)) return [];
  const [code, message] = [headers.get('x-error-code'), headers.get('x-error-message')];
  const said = message ? [`It says ${quote(message)}.`] : [];
  const signIn = 'set HF_TOKEN to a token that may read it, or run `hf auth login`.';
  if (code === 'RevisionNotFound') return ['The model has no such branch, tag or commit.'];
  if (code === 'GatedRepo') return [`The model is gated. Ask for access on its page, and ${signIn}`];
  return status === 401 || status === 403 || code === 'RepoNotFound'
    ? [...said, `Check the name, and ${signIn}`]
    : said;
}
