"""`flops=` and `bytes=` of `measure.time`. The trial only states its work; its slot knows the peaks."""

import math
from contextlib import suppress
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

from orchestrator.measure import cuda, pending
from orchestrator.measure.recorder import recorder
from orchestrator.model.roofline import Work

MOST_SEARCHED = 1000  # values of a nest


@dataclass(frozen=True)
class ArrayFacts:
    """What the roofline needs of an array, so that the array itself need not stay in memory."""

    dtype: str
    size: int | None  # in bytes


def validate(flops: Any, bytes: Any) -> None:
    for label, amount in (("flops", flops), ("bytes", bytes)):
        if amount is None:
            continue
        if isinstance(amount, bool) or not isinstance(amount, Real):
            raise TypeError(f"{label}= takes the number of {label} of one call, not {amount!r}")
        if not 0 < float(amount) < math.inf:
            raise ValueError(f"{label} must be a positive, finite number, not {amount!r}")


def first_array(nest: object) -> ArrayFacts | None:
    """Describe the first array in a nest of values, without reading its numbers."""
    unvisited: list[Any] = [nest]
    for _ in range(MOST_SEARCHED):
        if not unvisited:
            break
        value = unvisited.pop()
        if hasattr(type(value), "dtype") and hasattr(type(value), "shape"):
            size = None
            with suppress(AttributeError, RuntimeError, TypeError):  # a sparse one has none
                size = int(value.nbytes)
            return ArrayFacts(str(value.dtype).rpartition(".")[2].lower(), size)
        unvisited += reversed(list(pending.contents(value)))
    return None


def record(
    name: str, ms: float, flops: float | None, bytes: float | None, array: ArrayFacts | None, flush_l2: bool
) -> None:
    """Keep a timing's work, if it states any."""
    if flops is None and bytes is None:
        return
    driver = cuda.driver() if recorder.device != "cpu" else None
    work = Work(
        name=str(name),
        ms=ms,
        flops=flops and float(flops),
        bytes=bytes and float(bytes),
        dtype=array.dtype if array else None,
        array_bytes=array.size if array else None,
        is_flushed=bool(flush_l2),
        gpus=len(driver.devices_in_use()) if driver else 0,
    )
    recorder.add_work(asdict(work))
