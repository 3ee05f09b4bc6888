// Records every protection that is asked of the C library. The process's own map cannot tell, since V8
// keeps pages of its own writable and executable.

import { createRequire } from 'node:module';
import { options, report } from './options.js';

const koffi = createRequire(import.meta.url)('koffi');
const protections = [];
const load = koffi.load;

const recording =
  (call) =>
  (...args) => {
    protections.push(args[2]);
    return call(...args);
  };

koffi.load = (...path) => {
  const library = load(...path);
  const func = (...declaration) => {
    const call = library.func(...declaration);
    return /\b(mmap|mprotect)\b/.test(declaration[0]) ? recording(call) : call;
  };
  return { func };
};

const { createFFN } = await import('../../../dist/index.js');
const onImport = protections.length;
const layer = await createFFN({ dModel: 256, ...options });
for (const tokens of [1, 7, 100]) layer.forwardSync(new Float32Array(tokens * 256));
report({ onImport, protections: [...new Set(protections)] });
