// Each entry ships as one file: Node takes longer to find and link a hundred modules than to run a first layer.

import { readFileSync } from 'node:fs';
import { defineConfig } from 'rolldown';

const { dependencies } = JSON.parse(readFileSync('package.json', 'utf8'));

const bundle = (input, name, more) => ({
  input,
  platform: 'node',
  external: Object.keys(dependencies),
  output: {
    file: `dist/bundle/${name}`,
    codeSplitting: false,
    minify: { mangle: false, compress: true },
    comments: false,
    ...more,
  },
});

export default defineConfig([
  bundle('dist/index.js', 'index.js'),
  bundle('dist/cli/main.js', 'cli.js'),
  bundle('dist/cpu/pool/worker.js', 'worker.js'),
  // As CommonJS it can be loaded when first needed, even by a synchronous call.
  bundle('watr/compile', 'watr.cjs', {
    format: 'cjs',
    exports: 'named',
    postBanner: `/*! watr\n\n${readFileSync('node_modules/watr/LICENSE', 'utf8')}*/`,
  }),
]);
