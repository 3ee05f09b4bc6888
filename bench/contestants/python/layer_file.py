"""Reads the tensors of a layer file."""

import numpy as np

BLOCK = 32
PROJECTIONS = ("gate", "up", "down")


def read_bytes(file, role):
    """As [experts ×] rows × bytes of a row."""
    tensor = file["tensors"][role]
    experts = [tensor["experts"]] if "experts" in tensor else []
    data = np.fromfile(file["path"], np.uint8, tensor["bytes"], offset=tensor["offset"])
    return data.reshape(*experts, tensor["rows"], -1)


def split_blocks(data, kind):
    """Q8_0 or Q4_0 rows as unsigned codes (… × blocks × 32), their zero point, and f16 scales (… × blocks × 1)."""
    blocks = data.reshape(*data.shape[:-1], -1, 2 + (BLOCK if kind == "q8_0" else BLOCK // 2))
    scales, codes = blocks[..., :2].copy().view(np.float16), blocks[..., 2:]
    if kind == "q8_0":
        return codes ^ 128, 128, scales
    return np.concatenate([codes & 15, codes >> 4], axis=-1), 8, scales
