/** Files on a web server, read by range requests. */

import { CheckpointError, quote } from '../error.js';
import { lacksMore } from './access.js';
import { type ByteSource, type Extent, type Folder, type Location, memorySource } from './files.js';
import { labelOf, type Reply, refusal, request } from './http.js';

/** The first request also learns the file's size. This much covers most configs and safetensors headers. */
const FIRST_REQUEST_BYTES = 2 ** 16;
/** Large enough that a request's latency is small beside its transfer. */
const WINDOW_BYTES = 8 * 2 ** 20;
/** Enough for one interleaved expert with its scales, which is read once for the gate and again for up. */
const WINDOWS_KEPT = 6;

const requestRange = (url: URL, { start, end }: Extent, signal?: AbortSignal): Promise<Reply> =>
  request(url, { range: `bytes=${start}-${end - 1}` }, signal);

/** Most servers do not let a page of another origin see Content-Range. Content-Length is never hidden. */
async function hiddenSize(url: URL, { foreign, headers }: Reply, signal?: AbortSignal): Promise<number | undefined> {
  if (!foreign || headers.has('content-range')) return undefined;
  // Asking for a range also rules out compression.
  const whole = await request(url, { range: 'bytes=0-' }, signal, 'HEAD');
  if (whole.status >= 300) throw refusal(url, whole);
  return Number(whole.headers.get('content-length')) || undefined;
}

/** The size of the whole file, once the reply is known to hold the bytes that were asked for. */
function checkRange(url: URL, reply: Reply, { start, end }: Extent, known?: number): number {
  const { status, headers, body } = reply;
  if (status >= 300) throw refusal(url, reply);
  const range = headers.get('content-range');
  const [, first = start, size = known] = /^bytes (\d+)-\d+\/(\d+)$/.exec(range ?? '')?.map(Number) ?? [];
  if (status === 206 && size && first === start && body.length === Math.min(end, size) - start) return size;
  throw new CheckpointError(
    `${labelOf(url)} was asked for bytes ${start}-${end - 1} and sent ${body.length} bytes with Content-Range ` +
      `${quote(range)}. Download it and pass its path.`,
  );
}

async function rangedSource(url: URL, first: Reply, signal?: AbortSignal): Promise<ByteSource> {
  const label = labelOf(url);
  const known = first.status === 206 ? await hiddenSize(url, first, signal) : undefined;
  const size = checkRange(url, first, { start: 0, end: FIRST_REQUEST_BYTES }, known);
  const version = first.headers.get('etag');
  let windows = [{ start: 0, bytes: first.body }];

  async function download(extent: Extent): Promise<Uint8Array> {
    const reply = await requestRange(url, extent, signal);
    if (
      checkRange(url, reply, extent, known) !== size ||
      (version && (reply.headers.get('etag') ?? version) !== version)
    ) {
      throw new CheckpointError(`${label} changed on its server while it was being read`);
    }
    return reply.body;
  }

  async function read(offset: number, into: Uint8Array, within?: Extent): Promise<void> {
    for (let done = 0; done < into.length; ) {
      const position = offset + done;
      let window = windows.find(({ start, bytes }) => position >= start && position < start + bytes.length);
      if (!window) {
        // Windows lie on a grid, so that two readers of one tensor never download the same bytes.
        const start = within ? position - ((position - within.start) % WINDOW_BYTES) : position;
        const end = Math.min(start + WINDOW_BYTES, within?.end ?? offset + into.length);
        window = { start, bytes: await download({ start, end }) };
      }
      windows = [window, ...windows.filter((other) => other !== window)].slice(0, WINDOWS_KEPT);
      const piece = window.bytes.subarray(position - window.start).subarray(0, into.length - done);
      into.set(piece, done);
      done += piece.length;
    }
  }
  return { label, size, read };
}

const isPage = ({ headers, body }: Reply): boolean =>
  !!headers.get('content-type')?.startsWith('text/html') &&
  /^\s*</.test(new TextDecoder().decode(body.subarray(0, 64)));

async function openUrl(url: URL, absent: readonly number[], signal?: AbortSignal): Promise<ByteSource | undefined> {
  const reply = await requestRange(url, { start: 0, end: FIRST_REQUEST_BYTES }, signal);
  if (absent.includes(reply.status) && !lacksMore(reply.headers)) return undefined;
  // The server of a single-page app, Vite's among them, answers for a missing file with the app.
  if (absent.length > 0 && reply.status < 300 && isPage(reply)) return undefined;
  // The server has ignored the range and sent everything, or the file is empty.
  if (reply.status === 200 || reply.status === 416) return memorySource(labelOf(url), reply.body);
  return rangedSource(url, reply, signal);
}

export const encodePath = (path: string): string => path.split('/').map(encodeURIComponent).join('/');

/** Unlike `decodeURIComponent`, this takes a bare `%`, and escapes that are not UTF-8. */
export const decodePart = (part: string): string =>
  new URLSearchParams(`name=${part.replace(/[+&]/g, encodeURIComponent)}`).get('name') as string;

export function remoteFolder(base: URL, signal?: AbortSignal): Folder {
  return {
    label: labelOf(base),
    open: (name) => openUrl(new URL(encodePath(name), base), [404], signal),
    list: async () => [],
    close: async () => {},
  };
}

/** A URL names a folder if it ends with a slash. */
export function locateUrl(url: URL, signal?: AbortSignal): Location {
  if (url.username || url.password) throw new TypeError('source must be a URL without a user name or password');
  const folder = remoteFolder(new URL('.', url), signal);
  const file = decodePart(url.pathname.slice(url.pathname.lastIndexOf('/') + 1));
  if (!file) return { folder };
  // A signed URL opens one file only: its store denies the others, whether or not they exist.
  const open = (name: string): Promise<ByteSource | undefined> =>
    name === file ? openUrl(url, [], signal) : openUrl(new URL(encodePath(name), url), [400, 401, 403, 404], signal);
  return { folder: { ...folder, open }, file };
}
