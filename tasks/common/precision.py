"""Which dtypes a device really computes in. Torch would emulate bf16, and run tf32 as fp32, silently."""

import torch

from orchestrator import Unsupported
from tasks.common.dtypes import long_name, short_name

_AMPERE = 8  # the first compute capability with bf16 and tf32


def is_ampere_or_later(device: str) -> bool:
    return device == "cuda" and torch.cuda.get_device_capability()[0] >= _AMPERE


def torch_dtype(dtype: str, device: str) -> torch.dtype:
    """Return torch's type for either spelling of `dtype`. Raise `Unsupported` if the device lacks it.

    "auto" is bf16 on a GPU that has it, fp16 on an older GPU, and fp32 on a CPU.
    """
    name = short_name(dtype)
    if name == "auto":
        if device != "cuda":
            return torch.float32
        return torch.bfloat16 if is_ampere_or_later(device) else torch.float16
    needs_ampere = name == "tf32" or (name == "bf16" and device == "cuda")
    if needs_ampere and not is_ampere_or_later(device):
        raise Unsupported(f"{dtype} needs an Ampere or later GPU")
    return torch.float32 if name == "tf32" else getattr(torch, long_name(name))
