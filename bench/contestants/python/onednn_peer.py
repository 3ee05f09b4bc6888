"""oneDNN on packed weights, through the operators that torch.compile emits for a frozen model.

Methods: 'fused' applies the gate in post-operations; 'merged' makes one product of the gate and up matrices.
"""

import re

import torch
from torch.nn.functional import silu

from torch_layer import open_torch_layer

version = re.search(r"(?:MKL-DNN|oneDNN) v([\d.]+)", torch.__config__.show())[1]

pack = torch.ops.mkldnn._reorder_linear_weight
linear = torch.ops.mkldnn._linear_pointwise.default
linear_binary = torch.ops.mkldnn._linear_pointwise.binary


def fused_block(gate, up, down, tokens):
    gate, up, down = (pack(weight, tokens) for weight in (gate, up, down))

    def run(x):
        hidden = linear_binary(x, linear(x, gate, None, "swish", [], ""), up, None, "mul")
        return linear(hidden, down, None, "none", [], "")

    return run


def merged_block(gate, up, down, tokens):
    gate_up, down = pack(torch.cat([gate, up]), tokens), pack(down, tokens)

    def run(x):
        g, u = linear(x, gate_up, None, "none", [], "").chunk(2, -1)
        return linear(silu(g).mul_(u), down, None, "none", [], "")

    return run


def open_layer(file, options):
    return open_torch_layer(file, options, {"fused": fused_block, "merged": merged_block}[options["method"]])
