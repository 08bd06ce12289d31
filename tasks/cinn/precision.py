"""Training in a precision, and checking that Paddle really uses it."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import paddle

from orchestrator import Unsupported
from tasks.common.dtypes import long_name

HALF = ("bf16", "fp16")


def autocast(precision: str) -> AbstractContextManager[Any]:
    if precision not in HALF:
        return nullcontext()
    return paddle.amp.auto_cast(level="O1", dtype=long_name(precision))


def require(precision: str) -> None:
    if (found := _in_use(precision)) != precision:
        raise Unsupported(f"asked for {precision}, Paddle multiplies in {found} on {paddle.get_device()}")


def _in_use(precision: str) -> str:
    # fp32 has 23 bits after the point and TF32 has 10, so only fp32 can hold this number.
    number = 1 + 2**-14
    left, right = paddle.full([512, 512], number, "float32"), paddle.eye(512, dtype="float32")
    with autocast(precision):
        product = paddle.matmul(left, right)
    for name in HALF:
        if product.dtype == getattr(paddle, long_name(name)):
            return name
    return "fp32" if float(product[0, 0]) == number else "tf32"
