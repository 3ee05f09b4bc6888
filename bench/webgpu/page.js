/** The contestants on WebGPU, in their page. Each asks for the same adapter, the one of highest performance. */

import { answerRequests, MODULES, versionIn } from '../browser/requests.js';
import { openSession } from '../contestants/onnx/session.js';
import { openJax } from '../contestants/portable/jax.js';
import { prepareForward } from '../contestants/portable/swiglu.js';
import { measureBandwidth, measurePeak, timePass } from './ceilings.js';

const powerPreference = 'high-performance';
const hasHalves = async () => (await navigator.gpu.requestAdapter({ powerPreference })).features.has('shader-f16');

/** From buffer to buffer, `repeats` times for each wait, as in a model whose values stay on the GPU. */
async function bound(ffn, x, tokens, repeats) {
  const { device } = ffn;
  const { STORAGE, COPY_DST, COPY_SRC, MAP_READ } = GPUBufferUsage;
  const [input, out, readback] = [STORAGE | COPY_DST, STORAGE | COPY_SRC, MAP_READ | COPY_DST].map((usage) =>
    device.createBuffer({ size: x.byteLength, usage }),
  );
  device.queue.writeBuffer(input, 0, x);
  const { encode } = await ffn.bind({ x: input, out, tokens });
  return {
    call: () =>
      timePass(device, (pass) => {
        for (let n = 0; n < repeats; n++) encode(pass);
      }),
    async result() {
      const encoder = device.createCommandEncoder();
      encoder.copyBufferToBuffer(out, 0, readback, 0, out.size);
      device.queue.submit([encoder.finish()]);
      await readback.mapAsync(GPUMapMode.READ);
      return new Float32Array(readback.getMappedRange());
    },
  };
}

answerRequests({
  async swiglu({ url }, { repeats }) {
    const { loadFFN } = await import('/dist/browser/index.js');
    const ffn = await loadFFN(url, { backend: 'webgpu' });
    return {
      version: await versionIn(''),
      info: ffn.info,
      prepare: (x, tokens) => (repeats ? bound(ffn, x, tokens, repeats) : prepareForward(ffn, x, 'forward')),
      measurePeak: () => measurePeak(ffn.device, ffn.info.compute),
      measureBandwidth: (bytes) => measureBandwidth(ffn.device, bytes),
      close: () => ffn.dispose(),
    };
  },

  async 'onnxruntime-web'({ url, dModel }, { halves }) {
    if (halves && !(await hasHalves())) return undefined;
    const ort = await import(`${MODULES}/onnxruntime-web/dist/ort.webgpu.min.mjs`);
    ort.env.webgpu.powerPreference = powerPreference;
    // Otherwise an operator that it lacks on the GPU would be timed on the CPU.
    const extra = { session: { disable_cpu_ep_fallback: '1' } };
    const session = await openSession(ort, url, dModel, { executionProviders: ['webgpu'], extra });
    return { ...session, version: ort.env.versions.web };
  },

  /** It has no quantised product, so it gets the layer's values as floats. */
  async jax({ url }, { layout, halves }) {
    if (halves && !(await hasHalves())) return undefined;
    const { loadFFN } = await import('/dist/browser/index.js');
    using ffn = await loadFFN(url, { threads: 1 });
    const { gate, up, down } = await ffn.weights();
    const matrices = [gate, up, down].map(({ data, dims: [rows, columns] }) => ({ values: data, rows, columns }));
    const folder = `${MODULES}/@jax-js/jax`;
    const on = { device: 'webgpu', halves };
    const opened = await openJax(await import(`${folder}/dist/index.js`), matrices, layout, on);
    return { ...opened, version: await versionIn(folder) };
  },
});
