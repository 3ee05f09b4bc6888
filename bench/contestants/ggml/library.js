/** The ggml that node-llama-cpp ships, bound with koffi. */

import { readdirSync } from 'node:fs';
import koffi from 'koffi';
import { benchPath } from '../../paths.js';

export const LIBRARY_FOLDER = benchPath('node_modules/@node-llama-cpp/linux-x64/bins/linux-x64');

const loadLibrary = (prefix) =>
  koffi.load(`${LIBRARY_FOLDER}/${readdirSync(LIBRARY_FOLDER).find((name) => name.startsWith(prefix))}`);

export const ggmlBase = loadLibrary('libggml-base.');

koffi.alias('ptr', 'void *');
koffi.struct('init_params', { mem_size: 'size_t', mem_buffer: 'ptr', no_alloc: 'bool' });

/** Functions by their name less `ggml_`. */
const bind = (library, declarations) =>
  Object.fromEntries(declarations.map((text) => [text.match(/ggml_(\w+)\(/)[1], library.func(text)]));

export const ggml = {
  ...bind(loadLibrary('libggml.'), [
    'void ggml_backend_load_all_from_path(str)',
    'ptr ggml_backend_load(str)',
    'ptr ggml_backend_dev_by_name(str)',
  ]),
  ...bind(ggmlBase, [
    'str ggml_version()',
    'int64_t ggml_blck_size(int)',
    'size_t ggml_row_size(int, int64_t)',
    'size_t ggml_quantize_chunk(int, float *, ptr, int64_t, int64_t, int64_t, ptr)',
    'ptr ggml_init(init_params)',
    'void ggml_free(ptr)',
    'ptr ggml_new_tensor_3d(ptr, int, int64_t, int64_t, int64_t)',
    'ptr ggml_get_data(ptr)',
    'ptr ggml_reshape_2d(ptr, ptr, int64_t, int64_t)',
    'ptr ggml_reshape_3d(ptr, ptr, int64_t, int64_t, int64_t)',
    'ptr ggml_view_2d(ptr, ptr, int64_t, int64_t, size_t, size_t)',
    'ptr ggml_mul_mat(ptr, ptr, ptr)',
    'ptr ggml_mul_mat_id(ptr, ptr, ptr, ptr)',
    'ptr ggml_swiglu_split(ptr, ptr, ptr)',
    'ptr ggml_argsort_top_k(ptr, ptr, int)',
    'ptr ggml_get_rows(ptr, ptr, ptr)',
    'ptr ggml_soft_max(ptr, ptr)',
    'ptr ggml_mul(ptr, ptr, ptr)',
    'ptr ggml_add(ptr, ptr, ptr)',
    'ptr ggml_new_graph(ptr)',
    'void ggml_build_forward_expand(ptr, ptr)',
    'void ggml_threadpool_params_init(ptr, int)',
    'ptr ggml_backend_dev_init(ptr, str)',
    'ptr ggml_backend_dev_backend_reg(ptr)',
    'ptr ggml_backend_dev_buffer_type(ptr)',
    'bool ggml_backend_dev_supports_op(ptr, ptr)',
    'ptr ggml_backend_reg_get_proc_address(ptr, str)',
    'ptr ggml_backend_alloc_ctx_tensors_from_buft(ptr, ptr)',
    'void ggml_backend_buffer_free(ptr)',
    'void ggml_backend_tensor_set(ptr, ptr, size_t, size_t)',
    'ptr ggml_backend_graph_plan_create(ptr, ptr)',
    'int ggml_backend_graph_plan_compute(ptr, ptr)',
    'void ggml_backend_graph_plan_free(ptr, ptr)',
  ]),
};
