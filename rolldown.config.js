// Bundles dist/ twice: for Node, Bun and Deno into dist/bundle/, and for browsers into dist/browser/.

import { existsSync, readFileSync } from 'node:fs';
import { isBuiltin } from 'node:module';
import { resolve } from 'node:path';
import { build, defineConfig } from 'rolldown';

const { dependencies, peerDependencies, exports } = JSON.parse(readFileSync('package.json', 'utf8'));

/** The public entries by name: `index`, `train` and so on. */
const entries = Object.fromEntries(
  Object.values(exports)
    .filter(({ types }) => types)
    .map(({ types, node }) => [/(\w+)\.js$/.exec(node)[1], types.replace('.d.ts', '.js')]),
);

/** These modules and all that they import are one file, which the entries share: each further file costs start-up time. */
const sharing = (...modules) => ({
  chunkFileNames: '[name].js',
  cleanDir: true,
  codeSplitting: {
    groups: [
      {
        name: 'core',
        test: (id) => modules.some((name) => id === resolve(`dist/${name}.js`)),
        includeDependenciesRecursively: true,
      },
    ],
  },
});

const forNode = (input, output) => ({
  input,
  platform: 'node',
  external: Object.keys({ ...dependencies, ...peerDependencies }),
  output: {
    dir: 'dist/bundle',
    // Functions keep their names, for stack traces. Lines stay short, since Node prints that of an uncaught error.
    minify: { mangle: { toplevel: false }, compress: true, codegen: { removeWhitespace: false } },
    comments: false,
    ...output,
  },
});

/** In a browser, NAME.browser.js stands in for NAME.js. */
export const browserTwins = {
  name: 'browser-twins',
  async resolveId(source, importer) {
    if (isBuiltin(source) || source === 'koffi' || source === 'webgpu') {
      this.error(`${importer} imports ${source}, so it needs a .browser.ts twin`);
    }
    const twin = (await this.resolve(source, importer))?.id.replace(/\.js$/, '.browser.js');
    return twin && existsSync(twin) ? twin : null;
  },
};

const browserOptions = (input, output) => ({
  input,
  platform: 'browser',
  plugins: [browserTwins],
  output: { minify: true, comments: false, ...output },
});

const worker = await build({ ...browserOptions('./dist/cpu/pool/swiglu-worker.js', { format: 'iife' }), write: false });

export const forBrowsers = (input, output) => ({
  ...browserOptions(input, output),
  transform: { define: { WORKER_SCRIPT: JSON.stringify(worker.output[0].code) } },
});

/** A plain module script cannot resolve a package's name, so dependencies are bundled, with their licences. */
const licences = ({ moduleIds }) =>
  Object.keys(dependencies)
    .filter((name) => moduleIds.some((id) => id.replaceAll('\\', '/').includes(`/node_modules/${name}/`)))
    .map((name) => `/*! ${name}\n\n${readFileSync(`node_modules/${name}/LICENSE`, 'utf8')}*/`)
    .join('\n');

export default defineConfig([
  forNode(entries, sharing('index', 'checkpoint/readers', 'checkpoint/sources/local')),
  forNode({ cli: './dist/cli/main.js' }, { codeSplitting: false }),
  forNode({ 'swiglu-worker': './dist/cpu/pool/swiglu-worker.js' }, { codeSplitting: false }),
  forBrowsers(entries, { dir: 'dist/browser', postBanner: licences, ...sharing('index') }),
]);
