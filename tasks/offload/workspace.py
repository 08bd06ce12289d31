"""The memory that torch sets aside for cuBLAS at the first matrix product. It counts in every peak."""

import os
import re

import torch


def workspace_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return 0
    if pairs := re.findall(r":(\d+):(\d+)", os.environ.get("CUBLAS_WORKSPACE_CONFIG", "")):
        return sum(int(kib) * int(count) for kib, count in pairs) * 2**10
    hopper_or_later = torch.cuda.get_device_capability(device)[0] >= 9
    return 32 * 2**20 if hopper_or_later else 8 * 2**20 + 128 * 2**10
