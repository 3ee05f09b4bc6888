/** Who can enter a race, and the ways in which each is tried. */

import { benchPath, PYTHON } from '../paths.js';

const node = (module, env) => ({
  command: [process.execPath, '--expose-gc', benchPath('contestants/serve.js'), `./${module}`],
  env,
});

const python = (module, env) => ({
  command: [PYTHON, benchPath('contestants/python/serve.py'), module],
  env: {
    // Freed intermediates stay mapped, as under the tcmalloc that these libraries' tuning guides ask for.
    GLIBC_TUNABLES: 'glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=1073741824',
    OPENBLAS_NUM_THREADS: '1',
    ...env,
  },
});

const OPENMP = { OMP_PROC_BIND: 'true', OMP_WAIT_POLICY: 'active' };
const INDUCTOR = { TORCHINDUCTOR_CACHE_DIR: benchPath('.cache/inductor'), TORCHINDUCTOR_COMPILE_THREADS: '1' };
export const ONNX_ENV = { ORT_DISABLE_TELEMETRY: '1' };

export const PROGRAMS = {
  swiglu: { title: 'swiglu', ...node('swiglu.js') },
  // Entered apart, so that its times do not count as ours.
  reuse: { title: 'swiglu', ...node('swiglu.js') },
  experts: { title: 'swiglu', ...node('swiglu-experts.js') },
  ggml: { title: 'ggml', ...node('ggml/contestant.js') },
  pytorch: { title: 'PyTorch', ...python('pytorch_peer', { ...OPENMP, ...INDUCTOR }) },
  onednn: { title: 'oneDNN', ...python('onednn_peer', OPENMP) },
  zendnn: { title: 'ZenDNN', ...python('zendnn_peer', OPENMP) },
  openvino: { title: 'OpenVINO', ...python('openvino_peer') },
  onnxruntime: { title: 'ONNX Runtime', ...node('onnx/node.js', ONNX_ENV) },
  'onnxruntime-web': { title: 'onnxruntime-web', ...node('onnx/web.js') },
  tfjs: { title: 'TensorFlow.js', ...node('tfjs.js') },
  jax: { title: 'jax-js', ...node('jax.js') },
};

export const isPeer = ({ program }) => PROGRAMS[program].title !== 'swiglu';
export const isFloat = (type) => ['f32', 'f16', 'bf16'].includes(type);

/**
 * An entrant is `{ program, options?, form?, onlyTokens?, env?, launcher? }`: `options` go to the contestant's `open`,
 * and `form` to `layerFile`.
 */
export const entrant = (program, options) => ({ program, options });
export const withMethods = (program, methods, options) =>
  methods.map((method) => entrant(program, { method, ...options }));

export const ggmlEntrants = (options) => withMethods('ggml', ['plain', 'repack'], options);

/** Every native peer that can hold weights of this type as they are. */
export function nativePeers(type) {
  const simpleBlocks = type === 'q8_0' || type === 'q4_0';
  return [
    ...ggmlEntrants(),
    ...(isFloat(type) ? [entrant('pytorch')] : []),
    ...(type === 'f32' || type === 'bf16' ? [...withMethods('onednn', ['fused', 'merged']), entrant('zendnn')] : []),
    ...(isFloat(type) || simpleBlocks ? [entrant('openvino')] : []),
    ...(type === 'f32' || simpleBlocks ? [entrant('onnxruntime')] : []),
  ];
}

export const inForm = (entrants, form) => entrants.map((each) => ({ ...each, form: { ...each.form, ...form } }));

export const jaxEntrants = () => inForm(withMethods('jax', ['out-in', 'in-out']), { padTo: 128 });

/** At an odd width each peer also enters with zero-padded weights. */
export function alsoPadded(entrants, { dHidden, type }, padTo = 32) {
  return isFloat(type) && dHidden % padTo ? [...entrants, ...inForm(entrants, { padTo })] : entrants;
}
