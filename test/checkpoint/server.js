// A file server on loopback that lasts for one test.

import { once } from 'node:events';
import { createReadStream, existsSync, statSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { unescape as decodePath } from 'node:querystring';
import { onTestFinished, vi } from 'vitest';
import { temporaryFolder } from '../support/process.js';

/** Hides the machine's own cache, token and settings for one test. Returns the new HF_HOME. */
export function isolateFromHub() {
  for (const name of Object.keys(process.env)) if (/^(HF|HUGGING|TRANSFORMERS)/.test(name)) vi.stubEnv(name, undefined);
  vi.stubEnv('HF_HOME', temporaryFolder());
  return process.env.HF_HOME;
}

/** `intercept` answers a request in the server's place by returning a truthy value. It is told the request's number. */
export async function serve(folder, { under = '/', ranges = true, intercept } = {}) {
  const requests = [];
  let sent = 0;
  const server = createServer((request, response) => {
    const path = decodePath(request.url.split('?')[0]);
    requests.push({ path, url: request.url, headers: request.headers });
    if (intercept?.(request, response, requests.length)) return;
    const file = join(folder, path.slice(under.length));
    if (!path.startsWith(under) || !existsSync(file)) return response.writeHead(404).end('Entry not found');
    const { size } = statSync(file);
    const [, start = 0, last = size] = (ranges && /bytes=(\d+)-(\d+)/.exec(request.headers.range)?.map(Number)) || [];
    const end = Math.min(last, size - 1);
    if (ranges) response.setHeader('content-range', `bytes ${start}-${end}/${size}`);
    response.writeHead(ranges ? 206 : 200, { 'content-length': end + 1 - start });
    sent += end + 1 - start;
    createReadStream(file, { start, end }).pipe(response);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    server.closeAllConnections();
  });
  return { url: `http://127.0.0.1:${server.address().port}`, requests, sent: () => sent };
}
