// The package ships as a few bundles: Node takes longer to find and link a hundred modules than to run a first layer.

import { readFileSync } from 'node:fs';
import { defineConfig } from 'rolldown';

const { dependencies } = JSON.parse(readFileSync('package.json', 'utf8'));
const watrNotice = `/*! Includes watr.\n\n${readFileSync('node_modules/watr/LICENSE', 'utf8')}*/`;

const shared = { platform: 'node', external: Object.keys(dependencies) };
const output = { dir: 'dist/bundle', minify: { mangle: false, compress: true }, comments: false };

export default defineConfig([
  {
    ...shared,
    input: { index: 'dist/index.js', cli: 'dist/cli/main.js' },
    output: {
      ...output,
      chunkFileNames: '[name].chunk.js',
      postBanner: ({ moduleIds }) => (moduleIds.some((id) => id.includes('watr')) ? watrNotice : ''),
    },
  },
  { ...shared, input: 'dist/cpu/pool/worker.js', output },
]);
