// Runs engine-cases.js in the engines of Firefox and Safari, whose programs must be on the PATH.
//
//   node test/runtimes/engines.js [firefox] [firefox-webgpu] [jsc]

import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { build } from 'rolldown';
import { forBrowsers } from '../../rolldown.config.js';
import { ISOLATION } from '../browser/chromium.js';
import { DAWN_ENVIRONMENT } from '../webgpu/adapters.js';

const folder = mkdtempSync(join(tmpdir(), 'swiglu-'));
const bundle = forBrowsers('test/runtimes/engine-cases.js', { format: 'iife', name: 'cases', codeSplitting: false });
const [{ code }] = (await build({ ...bundle, write: false })).output;

const FIREFOX_PREFERENCES = {
  'dom.webgpu.enabled': true,
  'gfx.webgpu.ignore-blocklist': true,
  // It then reaches none of its own services.
  'network.dns.disabled': true,
};

async function inFirefox(backend) {
  const page = `<meta charset="utf-8"><script src="cases.js"></script><script>
    cases.runCases('${backend}').catch((error) => 'FAIL ' + error).then((body) => fetch('/', { method: 'POST', body }));
  </script>`;
  const server = createServer(async (request, response) => {
    if (request.method === 'POST') server.emit('report', await text(request));
    const isScript = request.url.endsWith('.js');
    response.writeHead(200, { ...ISOLATION, 'Content-Type': isScript ? 'text/javascript' : 'text/html' });
    response.end(isScript ? code : page);
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const settings = Object.entries(FIREFOX_PREFERENCES).map(([name, value]) => `user_pref("${name}", ${value});`);
  writeFileSync(join(folder, 'user.js'), settings.join('\n'));
  const url = `http://127.0.0.1:${server.address().port}/`;
  const firefox = spawn('firefox-esr', ['--headless', '--no-remote', '--profile', folder, url], {
    env: { ...process.env, ...DAWN_ENVIRONMENT },
    stdio: 'ignore',
  });
  const ended = once(firefox, 'exit').then(() => ['FAIL Firefox ended']);
  try {
    return (await Promise.race([once(server, 'report'), ended]))[0];
  } finally {
    firefox.kill();
    server.close();
    await ended;
  }
}

function inJavaScriptCore() {
  // The shell has no web platform. These are what the library takes from one.
  const platform = `globalThis.TextDecoder = globalThis.TextEncoder = class {};
    globalThis.MessageChannel = class {
      port1 = { close() {} };
      port2 = { postMessage: () => setTimeout(() => this.port1.onmessage(), 0) };
    };`;
  const script = join(folder, 'cases.js');
  writeFileSync(script, `${platform}\n${code}\ncases.runCases('wasm').then(print, (error) => print('FAIL', error));`);
  return execFileSync('jsc', [script], { encoding: 'utf8' });
}

const engines = {
  firefox: () => inFirefox('wasm'),
  'firefox-webgpu': () => inFirefox('webgpu'),
  jsc: inJavaScriptCore,
};

try {
  for (const name of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(engines)) {
    const report = await engines[name]();
    console.log(`== ${name}\n${report}`);
    if (!report.startsWith('ok') || report.includes('FAIL')) process.exitCode = 1;
  }
} finally {
  rmSync(folder, { recursive: true });
}
