// The packed package, in each way that a site may take it.

import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { publint } from 'publint';
import { build, createLogger, createServer } from 'vite';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { createFFN, serializeFFN } from '../../dist/index.js';
import { fromRoot, outputOf, spawn, temporaryFolder } from '../support/process.js';
import { ISOLATION } from './chromium.js';
import { expectWorkers, site, useChromium } from './session.js';

const MOST_BYTES = 60_000;

const { visit } = useChromium();
const project = mkdtempSync(join(tmpdir(), 'swiglu-test-'));
const installed = join(project, 'node_modules/swiglu');
afterAll(() => rmSync(project, { recursive: true }));

const pageWith = (script) => `<!doctype html><link rel="icon" href="data:,"><script type="module">${script}</script>`;

const app = (from, trainFrom) => `
  import { createFFN, loadFFN } from '${from}';
  import { AdamW } from '${trainFrom}';
  async function run() {
    const ffn = await createFFN({ dModel: 256, threads: 2 });
    const x = new Float32Array(300 * 256).fill(1);
    const optimizer = new AdamW([ffn]);
    const { y, backward } = await ffn.vjp(x);
    await backward(y, { into: optimizer });
    await optimizer.step();
    const learnt = Math.abs((await ffn.forward(x))[0]) < Math.abs(y[0]) || ffn.forwardSync(x)[0] * y[0] < 0;
    return { threads: ffn.info.threads, learnt, loaded: (await loadFFN('layer.safetensors')).dModel };
  }
  globalThis.result = run();`;

async function expectAppWorks(url, threads) {
  const page = await visit(url);
  await page.waitForFunction(() => globalThis.result !== undefined);
  expect(await page.evaluate(() => globalThis.result)).toEqual({ threads, learnt: true, loaded: 24 });
  await expectWorkers(page, threads > 1 ? threads : 0);
  // The loader looks for a config.json beside the file.
  expect(page.errors.filter((text) => !text.includes('404'))).toEqual([]);
}

beforeAll(async () => {
  // Packed from a copy without scripts, since `prepare` would rebuild dist/ under the other tests.
  const copy = join(project, 'copy');
  const { scripts: _, ...manifest } = JSON.parse(readFileSync(fromRoot('package.json'), 'utf8'));
  cpSync(fromRoot('dist'), join(copy, 'dist'), { recursive: true });
  writeFileSync(join(copy, 'package.json'), JSON.stringify(manifest));
  const tarball = outputOf(spawn('npm', ['pack', '--silent'], { cwd: copy })).trim();
  // With no dependency beside it, a bundler that reached for one would fail.
  mkdirSync(installed, { recursive: true });
  outputOf(spawn('tar', ['-xzf', join(copy, tarball), '-C', installed, '--strip-components=1']));
  rmSync(copy, { recursive: true });

  mkdirSync(join(project, 'public'));
  writeFileSync(join(project, 'public/layer.safetensors'), await serializeFFN(await createFFN({ dModel: 24 })));
  writeFileSync(join(project, 'package.json'), '{ "type": "module" }');
  writeFileSync(join(project, 'index.html'), pageWith(app('swiglu', 'swiglu/train')));
});

function viteOptions() {
  const complaints = [];
  const note = (text) => complaints.push(text);
  const customLogger = { ...createLogger('silent'), warn: note, warnOnce: note, error: note };
  return { complaints, options: { root: project, configFile: false, logLevel: 'warn', customLogger } };
}

test('publint finds nothing', async () => {
  expect((await publint({ pkgDir: installed, pack: false })).messages).toEqual([]);
});

test("in Vite's development server", async () => {
  const { complaints, options } = viteOptions();
  const server = await createServer({ ...options, server: { host: '127.0.0.1', port: 0, headers: ISOLATION } });
  onTestFinished(() => server.close());
  await expectAppWorks((await server.listen()).resolvedUrls.local[0], 2);
  expect(complaints).toEqual([]);
});

test('built by Vite', async () => {
  const { complaints, options } = viteOptions();
  await build(options);
  expect(complaints).toEqual([]);
  await expectAppWorks(await site(join(project, 'dist'), { isolated: true }), 2);
  await expectAppWorks(await site(join(project, 'dist')), 1);
});

/** A site whose page takes the library from another origin, as from a CDN. */
async function siteBesideCdn(script, isolated) {
  const cdn = `${await site(installed, { headers: { 'Access-Control-Allow-Origin': '*' } })}dist/browser/`;
  const folder = temporaryFolder();
  cpSync(join(project, 'public'), folder, { recursive: true });
  writeFileSync(join(folder, 'index.html'), pageWith(script(cdn)));
  return site(folder, { isolated });
}

test.each([2, 1])('from a plain module script on another origin, with %i threads', async (threads) => {
  await expectAppWorks(await siteBesideCdn((cdn) => app(`${cdn}index.js`, `${cdn}train.js`), threads > 1), threads);
});

test(`a page that runs a layer and its gradients downloads at most ${MOST_BYTES} bytes gzipped`, async () => {
  const script = (cdn) => `
    import { createFFN } from '${cdn}index.js';
    const x = new Float32Array(300 * 256);
    globalThis.result = createFFN({ dModel: 256, threads: 2 }).then(async (ffn) => {
      await (await ffn.vjp(x)).backward(await ffn.forward(x));
    });`;
  const page = await visit(await siteBesideCdn(script, true));
  await page.evaluate(() => globalThis.result.then());
  let bytes = 0;
  for (const url of page.requests.filter((each) => each.startsWith('http'))) {
    bytes += gzipSync(await (await fetch(url)).arrayBuffer()).length;
  }
  await expectWorkers(page, 2);
  expect(bytes).toBeLessThanOrEqual(MOST_BYTES);
});
