"""OpenVINO, compiled for each token count. Q8_0 and Q4_0 become its compressed weights, with int8 activations."""

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from layer_file import BLOCK, PROJECTIONS, read_bytes, split_blocks

version = ov.get_version().split("-")[0]
core = ov.Core()

FLOAT_TYPES = {"f32": ov.Type.f32, "f16": ov.Type.f16, "bf16": ov.Type.bf16}


def constant(data, element_type, shape):
    tensor = ov.Tensor(element_type, shape)
    tensor.data.reshape(-1).view(np.uint8)[:] = data.reshape(-1)
    return ov.op.Constant(tensor, shared_memory=True)


def weight_node(file, role):
    tensor, data = file["tensors"][role], read_bytes(file, role)
    kind, shape = tensor["type"], [tensor["rows"], tensor["columns"]]
    if kind in FLOAT_TYPES:
        weight = constant(data, FLOAT_TYPES[kind], shape)
        return weight if kind == "f32" else ops.convert(weight, np.float32)
    codes, zero, scales = split_blocks(data, kind)
    code_type, stored = (ov.Type.u8, codes) if kind == "q8_0" else (ov.Type.u4, codes[..., ::2] | codes[..., 1::2] << 4)
    # The pattern that the CPU plug-in keeps compressed.
    widened = ops.convert(constant(stored, code_type, list(codes.shape)), np.float16)
    centred = ops.subtract(widened, ops.convert(constant(np.uint8([zero]), code_type, [1, 1, 1]), np.float16))
    return ops.convert(ops.reshape(ops.multiply(centred, ops.constant(scales)), shape, False), np.float32)


def open_layer(file, options):
    gate, up, down = (weight_node(file, role) for role in PROJECTIONS)
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": options["threads"],
        "INFERENCE_PRECISION_HINT": "bf16" if file["type"] == "bf16" else "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0 if file["type"] in FLOAT_TYPES else BLOCK,
    }

    def prepare(array):
        x = ops.parameter(array.shape, np.float32)
        hidden = ops.multiply(ops.swish(ops.matmul(x, gate, False, True)), ops.matmul(x, up, False, True))
        model = ov.Model([ops.matmul(hidden, down, False, True)], [x])
        request = core.compile_model(model, "CPU", config).create_infer_request()
        request.get_input_tensor().data[:] = array
        y = request.get_output_tensor().data
        # The binding itself: the Python wrapper round it takes as long as a small layer.
        infer = ov._pyopenvino.InferRequest.infer

        def call():
            infer(request, {}, True, False)
            return y

        return call

    return prepare
