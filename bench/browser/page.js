/** The contestants on WebAssembly, in their page. */

import { openSession } from '../contestants/onnx/session.js';
import { openJax } from '../contestants/portable/jax.js';
import { prepareForward } from '../contestants/portable/swiglu.js';
import { openTfjs } from '../contestants/portable/tfjs.js';
import { answerRequests, download, MODULES, versionIn } from './requests.js';

const addScript = (src) =>
  new Promise((onload, onerror) => {
    document.head.append(Object.assign(document.createElement('script'), { src, onload, onerror }));
  });

async function floatMatrices({ url, tensors: { gate, up, down } }) {
  const bytes = await download(url);
  return [gate, up, down].map(({ offset, rows, columns }) => ({
    values: new Float32Array(bytes, offset, rows * columns),
    rows,
    columns,
  }));
}

/** Each gives a layer as contestants/serve.js describes it, with its `version`. */
const contestants = {
  async swiglu({ url }, { threads, method }) {
    const { loadFFN } = await import('/dist/browser/index.js');
    const ffn = await loadFFN(url, { threads });
    return {
      version: await versionIn(''),
      info: ffn.info,
      prepare: (x) => prepareForward(ffn, x, method),
      close: () => ffn.dispose(),
    };
  },

  async 'onnxruntime-web'({ url, dModel }, { threads }) {
    const ort = await import(`${MODULES}/onnxruntime-web/dist/ort.wasm.min.mjs`);
    ort.env.wasm.numThreads = threads;
    const session = await openSession(ort, url, dModel, { executionProviders: ['wasm'] });
    return { ...session, version: ort.env.versions.web };
  },

  async tfjs(file, { threads }) {
    if (!globalThis.tf) {
      const backend = `${MODULES}/@tensorflow/tfjs-backend-wasm/dist/`;
      // It takes at most half of the cores that it is told of.
      Object.defineProperty(navigator, 'hardwareConcurrency', { value: 2 * threads });
      await addScript(`${MODULES}/@tensorflow/tfjs-core/dist/tf-core.min.js`);
      await addScript(`${backend}tf-backend-wasm.min.js`);
      tf.wasm.setWasmPaths(new URL(backend, location.href).href);
      tf.wasm.setThreadsCount(threads);
    }
    const opened = await openTfjs(tf, await floatMatrices(file));
    if (tf.wasm.getThreadsCount() !== threads) throw new Error(`it has ${tf.wasm.getThreadsCount()} threads`);
    return { ...opened, version: tf.version_core };
  },

  async jax(file, { method }) {
    const folder = `${MODULES}/@jax-js/jax`;
    const opened = await openJax(await import(`${folder}/dist/index.js`), await floatMatrices(file), method);
    return { ...opened, version: await versionIn(folder) };
  },
};

answerRequests(contestants);
