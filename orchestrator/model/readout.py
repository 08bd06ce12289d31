"""What a program's output holds beyond one set of metrics: its cases, its units and its main metric."""

from dataclasses import dataclass, field, replace
from typing import Any

from orchestrator.model.question import Objective
from orchestrator.model.status import Status

CASE = "case__name"  # the axis that `--results` adds


@dataclass(frozen=True)
class Case:
    """One of the benchmarks that a process ran."""

    name: str
    metrics: dict[str, Any] = field(default_factory=dict)
    series: dict[str, list[float]] = field(default_factory=dict)
    status: Status = Status.OK
    error: str | None = None


@dataclass(frozen=True)
class Readout:
    cases: list[Case] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)  # by metric
    objective: Objective | None = None  # the tool's main metric
    require: str | None = None  # a clause that this process fails, and that a winner should meet
    amounts: dict[str, float] = field(default_factory=dict)  # see `Question`
    open_choice: str | None = None  # what the user must say before this output can be read

    @staticmethod
    def from_message(data: dict[str, Any] | None) -> "Readout | None":
        """Undo `dataclasses.asdict`, in which form a trial process sends it."""
        if data is None:
            return None
        cases = [Case(**case | {"status": Status(case["status"])}) for case in data["cases"]]
        objective = data["objective"] and Objective(**data["objective"])
        return replace(Readout(**data), cases=cases, objective=objective)
