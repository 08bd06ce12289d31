"""Turning whatever a task returned or raised into plain data."""

import numbers
import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from orchestrator.errors import Unsupported
from orchestrator.measure.recorder import recorder
from orchestrator.model.status import Status
from orchestrator.trial import no_memory

LONGEST_TEXT = 10_000


class LacksObjective(Exception):
    """The task ran well and gave `metrics`, but not the one that the sweep ranks by."""

    def __init__(self, message: str, metrics: Mapping[str, Any]) -> None:
        super().__init__(message)
        self.metrics = dict(metrics)


def returned(result: Any) -> dict[str, Any]:
    if not isinstance(result, Mapping):
        return {
            "status": Status.ERROR,
            "error": f"the task must return a dict of metrics, not {type(result).__name__}",
        }
    return {"status": Status.OK, "metrics": dict(flatten(result))}


def raised(error: BaseException) -> dict[str, Any]:
    if isinstance(error, Unsupported):
        return {"status": Status.UNSUPPORTED, "error": text(str(error))}
    if isinstance(error, LacksObjective):
        return {"status": Status.ERROR, "error": text(str(error)), "metrics": error.metrics}
    if type(error).__module__.startswith("orchestrator."):  # the name of the class means nothing to a user
        message = str(error)
    else:
        message = "".join(traceback.format_exception_only(error)).strip()
    return {"status": Status.OOM if out_of_memory(error) else Status.ERROR, "error": text(message)}


def out_of_memory(error: BaseException | None) -> bool:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
            return True
        if no_memory.cause(f"{type(error).__name__}: {error}".splitlines(), is_raised=True):
            return True
        error = error.__cause__
    return False


def flatten(metrics: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested dicts get dotted names, and a list of numbers becomes a series."""
    for key, value in metrics.items():
        name = text(f"{prefix}{key}")
        value = unwrapped(value)
        if isinstance(value, list | tuple) and any(hasattr(type(item), "tolist") for item in value):
            value = [unwrapped(item) for item in value]
        if isinstance(value, Mapping):
            yield from flatten(value, f"{name}.")
        elif isinstance(value, list | tuple) and value and all(isinstance(v, numbers.Real) for v in value):
            recorder.add(name, None, *map(float, value))
        else:
            yield name, scalar(value)


def unwrapped(value: Any) -> Any:
    """Return a numpy, torch or Paddle value as Python's numbers and lists."""
    if hasattr(type(value), "tolist"):
        with suppress(Exception):
            return value.item() if getattr(value, "shape", None) in ((1,), [1]) else value.tolist()
    return value


def scalar(value: Any) -> bool | int | float | str | None:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral) and abs(int(value)) < 2**63:
        return int(value)
    if isinstance(value, numbers.Number):
        with suppress(TypeError, OverflowError):
            return float(value)  # type: ignore[arg-type]
    return text(str(value))


def text(value: str) -> str:
    if len(value) > LONGEST_TEXT:  # cut between words: half a secret could no longer be recognised
        value = re.sub(r"\S{0,500}$", "", value[:LONGEST_TEXT]) + "…"
    return value.encode(errors="replace").decode()
