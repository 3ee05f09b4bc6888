"""Runs feed-forward layers of a real model in PyTorch, in float64.

    python scripts/reference_layers.py MODEL OUTPUT_FOLDER LAYER...

MODEL is a folder, a name on the Hub, or a Llama GGUF file. Each LAYER is a module's name, or `blk.N` in GGUF.
Writes x.npy (float32) and a LAYER.npy (float64) for each, and prints where the model lies.
"""

import sys
from pathlib import Path

import gguf
import numpy as np
import torch
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, LlamaConfig
from transformers.models.llama.modeling_llama import LlamaMLP

TOKENS = 19


def gguf_layers(path, names):
    tensors = {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in gguf.GGUFReader(path).tensors}
    width, hidden = tensors[f"{names[0]}.ffn_down.weight"].shape
    layers = {}
    for name in names:
        layers[name] = LlamaMLP(LlamaConfig(hidden_size=width, intermediate_size=hidden, num_attention_heads=1))
        weights = {f"{part}_proj.weight": tensors[f"{name}.ffn_{part}.weight"] for part in ("gate", "up", "down")}
        layers[name].load_state_dict({key: torch.tensor(value) for key, value in weights.items()})
    return width, layers


def transformers_layers(path, names):
    config = AutoConfig.from_pretrained(path)
    auto = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    model = auto.from_pretrained(path, dtype=torch.float32)
    return config.hidden_size, {name: model.get_submodule(name) for name in names}


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    model, output, *names = sys.argv[1:]
    path = model if Path(model).exists() else snapshot_download(model, allow_patterns=["config.json", "model.safetensors"])
    width, layers = (gguf_layers if path.endswith(".gguf") else transformers_layers)(path, names)
    x = torch.randn(TOKENS, width, generator=torch.Generator().manual_seed(0))
    np.save(Path(output, "x.npy"), x.numpy())
    for name, layer in layers.items():
        np.save(Path(output, f"{name}.npy"), layer.double().eval()(x.double()).numpy())
    print(path)
