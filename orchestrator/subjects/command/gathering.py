"""Putting together what a command gave, and seeing that it can be ranked."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from orchestrator.errors import Unsupported
from orchestrator.measure.recorder import recorder
from orchestrator.model.readout import Case, Readout
from orchestrator.model.status import Status
from orchestrator.subjects.command.metrics import NotPrinted
from orchestrator.subjects.command.readers.parts import UNNAMED, Unreadable
from orchestrator.trial.outcome import LacksObjective


def hand_over(own: dict[str, Any], readout: Readout, objective: str | None) -> dict[str, Any]:
    """Give the trial its readout, and return its metrics. Raise if nothing in them can be ranked.

    `own` are the metrics of the whole process. `objective` is None if the tool's main metric decides.
    """
    metric = objective or (readout.objective.metric if readout.objective else None)
    good = [case for case in readout.cases if case.status is Status.OK]
    if readout.cases and not good:
        named = [case for case in readout.cases if case.name != UNNAMED]
        recorder.readout = asdict(replace(readout, cases=named))
        raise all_failed(readout.cases)

    if good and good[0].name == UNNAMED:
        own, readout = good[0].metrics | own, replace(readout, cases=[])
        for name, values in good[0].series.items():
            recorder.add(name, None, *values)
    if metric and "__" not in metric:
        readout = replace(readout, cases=rankable(own, readout.cases, metric))
    if readout != Readout() or good:
        recorder.readout = asdict(readout)
    return own


def all_failed(cases: list[Case]) -> Exception:
    broken = [case for case in cases if case.status is not Status.UNSUPPORTED]
    first = (broken or cases)[0]
    message = f"{first.name}: {first.error}" if first.name else str(first.error)
    return Unreadable(message) if broken else Unsupported(message)


def rankable(own: Mapping[str, Any], cases: list[Case], metric: str) -> list[Case]:
    """Return the cases, with an error where the metric is text. Repeats without it would waste the GPU."""
    names = dict.fromkeys([*(name for case in cases for name in case.metrics), *own])
    if metric not in names:
        raise LacksObjective(f"the command gave no {metric}, only {', '.join(names)}", own)
    if problem := why_no_number(own, metric):
        raise NotPrinted(problem)
    problems = [why_no_number(case.metrics, metric) for case in cases]
    return [
        replace(case, status=Status.ERROR, error=problem) if problem else case
        for case, problem in zip(cases, problems, strict=True)
    ]


def why_no_number(metrics: Mapping[str, Any], name: str) -> str | None:
    value = metrics.get(name)
    return f"{name} is {value!r}, which is no number" if isinstance(value, str) else None
