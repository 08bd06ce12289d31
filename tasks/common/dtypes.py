"""The two spellings of each floating-point type. Every study accepts both, and stores one."""

from typing import Literal

Dtype = Literal["bf16", "fp16", "fp32", "bfloat16", "float16", "float32"]

_LONG_NAMES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
_SHORT_NAMES = {long: short for short, long in _LONG_NAMES.items()}


def long_name(dtype: str) -> str:
    """Return "bfloat16" for "bf16", and so on. Any other value, such as "auto", is returned unchanged."""
    return _LONG_NAMES.get(dtype, dtype)


def short_name(dtype: str) -> str:
    """Return "bf16" for "bfloat16", and so on. Any other value, such as "tf32", is returned unchanged."""
    return _SHORT_NAMES.get(dtype, dtype)
