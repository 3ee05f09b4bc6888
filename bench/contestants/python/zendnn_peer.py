"""ZenDNN on packed weights with the gate in post-operations, through the operators that zentorch's compiler emits."""

import torch
import zentorch

from torch_layer import open_torch_layer

version = zentorch.__version__

pack = torch.ops.zentorch.zentorch_weight_prepack_for_linear
linear = torch.ops.zentorch.zentorch_linear_unary.default
linear_binary = torch.ops.zentorch.zentorch_linear_unary_binary.default


def fused_block(gate, up, down, _tokens):
    gate, up, down = (pack(weight) for weight in (gate, up, down))

    def run(x):
        u = linear(x, up, is_weight_prepacked=True)
        hidden = linear_binary(x, gate, u, is_weight_prepacked=True, post_op_1="silu", post_op_2="mul")
        return linear(hidden, down, is_weight_prepacked=True)

    return run


def open_layer(file, options):
    return open_torch_layer(file, options, fused_block)
