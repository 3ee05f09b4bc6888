// What docs/browser.md leaves to the page: a file picker, and tokens.

import { readFileSync } from 'node:fs';

globalThis.input = { files: [new File([readFileSync('model.Q4_K_M.gguf')], 'model.Q4_K_M.gguf')] };
globalThis.x = new Float32Array(4 * 64).fill(0.5);
