"""What the three contestants that run inside PyTorch share: weights as tensors, and the mixture round their blocks."""

import torch

from layer_file import PROJECTIONS, read_bytes, split_blocks

FLOAT_TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def dequantise(data, kind):
    codes, zero, scales = split_blocks(data, kind)
    return ((torch.from_numpy(codes).float() - zero) * torch.from_numpy(scales)).flatten(-2).bfloat16()


def read_weight(file, role):
    """PyTorch has no quantised mixture, so quantised experts become bf16."""
    data, kind = read_bytes(file, role), file["tensors"][role]["type"]
    if kind in FLOAT_TYPES:
        # The copy is aligned as PyTorch's own tensors are.
        return torch.from_numpy(data).view(FLOAT_TYPES[kind]).clone()
    return torch.stack([dequantise(expert, kind) for expert in data])


def each_expert(make_block):
    """Runs rows that are sorted by expert through one block per expert."""

    def make_experts(gate, up, down, tokens):
        blocks = [make_block(*weights, tokens) for weights in zip(gate, up, down)]

        def run(rows, counts):
            chosen = [(block, count) for block, count in zip(blocks, counts.tolist()) if count]
            parts = rows.split([count for _, count in chosen])
            return torch.cat([block(part) for (block, _), part in zip(chosen, parts)])

        return run

    return make_experts


def mixture(x, router, top_k, dtype, run_experts):
    logits, chosen = (x @ router.T).topk(top_k)
    order = chosen.flatten().argsort()
    owners = order // top_k
    results = run_experts(x.to(dtype)[owners], chosen.flatten().bincount(minlength=len(router)))
    return torch.zeros_like(x).index_add_(0, owners, results * logits.softmax(-1).view(-1, 1)[order])


def open_torch_layer(file, options, make_block, make_experts=None):
    """`make_block(gate, up, down, tokens)` gives a function of x in the weights' type, packed for that many tokens."""
    torch.set_grad_enabled(False)
    torch.set_num_threads(options["threads"])
    weights = [read_weight(file, role) for role in PROJECTIONS]
    dtype = weights[0].dtype

    def prepare_dense(array):
        x = torch.from_numpy(array).clone()
        block = make_block(*weights, len(x))
        return (lambda: block(x)) if dtype == torch.float32 else (lambda: block(x.to(dtype)).float())

    def prepare_mixture(array):
        x, router, top_k = torch.from_numpy(array).clone(), read_weight(file, "router"), file["topK"]
        tokens_per_expert = max(1, len(x) * top_k // len(router))
        run_experts = (make_experts or each_expert(make_block))(*weights, tokens_per_expert)
        return lambda: mixture(x, router, top_k, dtype, run_experts)

    return prepare_mixture if "experts" in file else prepare_dense
