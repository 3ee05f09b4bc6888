"""Quantises float32 rows from standard input with the gguf package, and prints their values as JSON."""

import json
import sys

import gguf
import numpy as np

block_type, width = gguf.GGMLQuantizationType[sys.argv[1].upper()], int(sys.argv[2])
rows = np.frombuffer(sys.stdin.buffer.read(), np.float32).reshape(-1, width)
whole_blocks = np.pad(rows, ((0, 0), (0, -width % 32)))
values = gguf.dequantize(gguf.quantize(whole_blocks, block_type), block_type)
json.dump(values[:, :width].ravel().tolist(), sys.stdout)
