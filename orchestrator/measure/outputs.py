"""`measure.output`: handing over what a trial computed, to be compared with its baseline's."""

import itertools
import math
import os
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

from orchestrator.measure import team
from orchestrator.measure.recorder import recorder
from orchestrator.model.output import Output
from orchestrator.model.ranks import of_rank
from orchestrator.outputs.saved import Saved
from orchestrator.outputs.writing import Writer, write

# What a trial asks its supervisor: where an output goes, and to take its summary.
BEGIN, END = "output begins", "output ends"


@dataclass(frozen=True)
class Tolerance:
    """How far a value may be from its baseline's."""

    rtol: float | None = None
    atol: float | None = None
    check: Callable[[Any, Any], Any] | None = None

    def __post_init__(self) -> None:
        for label, limit in (("rtol", self.rtol), ("atol", self.atol)):
            if limit is not None and not 0 <= limit < math.inf:
                raise ValueError(f"{label} must be a finite number, 0 or more, not {limit!r}")
        if self.check is not None and not callable(self.check):
            raise TypeError(f"check= takes a function of the value and the baseline's, not {self.check!r}")
        if self.check and (self.rtol is not None or self.atol is not None):
            raise ValueError("check= takes the place of rtol and atol; give one or the other")


def output(
    value: Any,
    name: str = "output",
    rtol: float | None = None,
    atol: float | None = None,
    check: Callable[[Any, Any], Any] | None = None,
) -> None:
    """Have `value` compared with what the baseline gave under `name`, on the same seed.

    If they differ, the config's status is `wrong`. Call it once for each name, outside what is timed.
    With ranks, each rank's is compared with the same rank's.

    value: a tensor, an array, a number, text, a file's `Path`, or a nest of them.
    rtol, atol: each number may be off by `atol + rtol * abs(the baseline's)`. Without `atol`, that is
        `rtol` times the typical size of the baseline's numbers. Without either, the coarser dtype decides.
    check: the task's own test, in place of those. It gets the value and the baseline's, on the CPU, and
        returns False or raises if they differ. It raises `Unsupported` if they cannot be compared.
    """
    if not isinstance(name, str) or not name:
        raise TypeError(f"an output's name must be text, not {name!r}; the value comes first")
    limits = Tolerance(rtol, atol, check)
    saved = begin(name, check)
    end(name, write(value, name, saved, Writer, limits.rtol, limits.atol).summary())


def missing_output(name: str, reason: str) -> None:
    """Record that the trial should have given this output, and has not."""
    begin(name)
    end(name, Output(digest="", layout="nothing", fault=reason))


def unused_name(name: str) -> str:
    """Return `name`, with a number after it if an output has it already."""
    numbered = (f"{name} ({number})" for number in itertools.count(2))
    return next(one for one in itertools.chain([name], numbered) if one not in recorder.outputs)


def name_in_trial(name: str) -> str:
    return of_rank(name, team.rank()) if team.rank() else name


def begin(name: str, check: Callable[[Any, Any], Any] | None = None) -> Saved | None:
    """Return where the output is to be saved, with its test, or None if nothing will be compared with it."""
    if not recorder.trial:  # under --debug, or when the task is called directly
        return None
    recorder.outputs.append(name)
    place = recorder.ask(BEGIN, name_in_trial(name)) if recorder.trial.pid == os.getpid() else None
    if place is None:
        raise RuntimeError("measure.output must be called by the task itself, in the trial's own process")
    if place["is_repeated"]:
        raise ValueError(f"measure.output was called twice for {name!r}; give each output its own name=")
    saved = Saved(place["stem"]) if "stem" in place else None
    if saved and check:
        saved.check.write_bytes(pickled(check, place["libraries"]))
    return saved


def end(name: str, summary: Output) -> None:
    summary = replace(summary, rank=team.rank(), ranks=team.size())
    recorder.ask(END, {"name": name_in_trial(name), "summary": asdict(summary)})
    if summary.fault and not recorder.trial:
        recorder.warn(summary.fault)


def pickled(check: Callable[[Any, Any], Any], libraries: str) -> bytes:
    """Pickle a test. `libraries` holds the slot's cloudpickle, for an interpreter that has none."""
    if libraries not in sys.path:
        sys.path.append(libraries)
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(check))
    except Exception as error:
        raise TypeError(f"check= runs in another process, and cannot be sent there: {error}") from None
