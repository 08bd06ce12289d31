"""What each value of `dtype` means, and where it can run."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from orchestrator import Unsupported

DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def require(dtype: str, device: str) -> None:
    """Torch would run tf32 as fp32, and emulate bf16, without a word."""
    ampere = device == "cuda" and torch.cuda.get_device_capability()[0] >= 8
    if not ampere and (dtype == "tf32" or (dtype == "bf16" and device == "cuda")):
        raise Unsupported(f"{dtype} needs an Ampere or later GPU")


@contextmanager
def matmul_precision(dtype: str) -> Iterator[None]:
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if dtype == "tf32" else "highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
