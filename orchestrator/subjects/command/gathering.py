"""Putting together what a command gave, and seeing that it can be ranked."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from orchestrator.errors import Unsupported
from orchestrator.measure.recorder import recorder
from orchestrator.model import units
from orchestrator.model.readout import Case, Readout
from orchestrator.model.status import Status
from orchestrator.subjects.command.readers.parts import UNNAMED, Unreadable
from orchestrator.subjects.command.reading import NotPrinted, is_numeric
from orchestrator.trial.outcome import LacksObjective

SHORTEST_NS = 0.01  # a fraction of a clock cycle. A tool reports less if its loop ran nothing


@dataclass(frozen=True)
class Ranked:
    """The metric that decides."""

    name: str
    least: float | None  # of a time: what it must exceed, since a broken timer would beat every honest one

    @staticmethod
    def of(
        readout: Readout, objective: str | None, declared: Mapping[str, str], may_be_zero: Container[str]
    ) -> "Ranked | None":
        """`objective` is None if the tool's main metric decides. `declared` has further units."""
        main = readout.objective.metric if readout.objective else None
        if not (name := objective or main) or "__" in name:
            return None
        unit = readout.units.get(name) or declared.get(name)
        if name in may_be_zero or not units.is_time(name, unit):
            return Ranked(name, None)
        return Ranked(name, units.convert(SHORTEST_NS, "ns", unit) if name == main and unit else 0)

    def problem(self, metrics: Mapping[str, Any], steps: Sequence[Any]) -> str | None:
        """Return why these metrics cannot be ranked. `steps` are the values that were made into one."""
        value: Any = metrics.get(self.name)
        if self.least is not None:  # a mean or a sum would hide a negative one
            value = next((step for step in steps if step < 0), value)
        if isinstance(value, str):
            return f"{self.name} is {value!r}, which is no number"
        if self.least is not None and is_numeric(value) and not self.least < value < math.inf:
            allow = f". If it is true, add --require '{self.name}>={min(value, 0):g}'"
            return f"{self.name} is {value:g}, which is no possible time" + allow * math.isfinite(value)
        return None


def hand_over(own: dict[str, Any], readout: Readout, ranked: Ranked | None, skip: int) -> dict[str, Any]:
    """Give the trial its readout, and return its metrics. Raise if nothing in them can be ranked.

    `own` are the metrics of the whole process.
    """
    good = [case for case in readout.cases if case.status is Status.OK]
    if readout.cases and not good:
        named = [case for case in readout.cases if case.name != UNNAMED]
        recorder.readout = asdict(replace(readout, cases=named))
        raise all_failed(readout.cases)

    if good and good[0].name == UNNAMED:
        own, readout = good[0].metrics | own, replace(readout, cases=[])
        for name, values in good[0].series.items():
            recorder.add(name, None, *values)
    if ranked:
        readout = replace(readout, cases=rankable(own, readout.cases, ranked, skip))
    if readout != Readout() or good:
        recorder.readout = asdict(readout)
    return own


def all_failed(cases: list[Case]) -> Exception:
    broken = [case for case in cases if case.status is not Status.UNSUPPORTED]
    first = (broken or cases)[0]
    message = f"{first.name}: {first.error}" if first.name else str(first.error)
    return Unreadable(message) if broken else Unsupported(message)


def rankable(own: Mapping[str, Any], cases: list[Case], ranked: Ranked, skip: int) -> list[Case]:
    """Return the cases, with an error where the metric is unusable. More repeats would waste the GPU."""
    names = dict.fromkeys([*(name for case in cases for name in case.metrics), *own])
    if ranked.name not in names:
        raise LacksObjective(f"the command gave no {ranked.name}, only {', '.join(names)}", own)
    if problem := ranked.problem(own, recorder.series.get((ranked.name, None), [])[skip:]):
        raise NotPrinted(problem)
    problems = [ranked.problem(case.metrics, case.series.get(ranked.name, [])[skip:]) for case in cases]
    return [
        replace(case, status=Status.ERROR, error=problem) if problem and not case.error else case
        for case, problem in zip(cases, problems, strict=True)
    ]
