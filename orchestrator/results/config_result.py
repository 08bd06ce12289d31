"""`ConfigResult`: everything that is known about one config, and the estimates that it holds."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from orchestrator.model.columns import SETUP_START, TELEMETRY, Row
from orchestrator.model.config import Config
from orchestrator.model.plan import Plan
from orchestrator.model.status import Status, TextEnum
from orchestrator.model.trial import Trial
from orchestrator.model.values import is_number
from orchestrator.stats.intervals import estimate, interval_alpha
from orchestrator.stats.verdict import Speedup, Verdict


class NoteCode(Enum):
    NO_SPEEDUP = auto()  # why a variant has no speedup
    SPEEDUP_CAVEAT = auto()  # what to know before quoting its speedup
    OUTLOOK = auto()  # what could settle an unclear verdict
    OUTPUT_UNCHECKED = auto()  # why its output, or a part of it, was not compared with its baseline's


class RaceRole(TextEnum):
    """How a config came out of a race for the best."""

    WINNER = "winner"  # it led at the end, and its estimates are from fresh repeats
    SURVIVOR = "survivor"  # it could not be dropped, or the race is not over
    DROPPED = "dropped"
    SCREENED = "screened"  # it got no repeats. Its figures are from screenings, and are never ranked


@dataclass(frozen=True, eq=False)
class ConfigResult:
    key: str  # the config's id
    config: Config
    workload: str = field(repr=False)  # the id of its baseline, or else its own
    status: Status
    error: str | None = field(repr=False)
    repeats: int  # the trials that count
    failed_repeats: int = field(repr=False)  # of those
    # The estimates, by their columns' names: `ms`, `ms__low`, `ms__high`, and `ms__repeats` if some lack it.
    values: Mapping[str, Any] = field(repr=False)
    speedup: Speedup | None = None  # over its baseline
    repeats_needed: int | None = field(default=None, repr=False)  # to settle an unclear verdict
    notes: Mapping[NoteCode, str] = field(default_factory=dict, repr=False)
    unmet: str | None = field(default=None, repr=False)  # why it fails the sweep's `require`
    role: RaceRole | None = field(default=None, repr=False)

    @property
    def verdict(self) -> Verdict | None:
        return self.speedup.verdict if self.speedup else None

    @property
    def is_screened(self) -> bool:
        return self.role is RaceRole.SCREENED

    @property
    def hardware(self) -> str | None:
        return self.values.get("gpu__name") or self.values.get("cpu__name")

    def number(self, metric: str) -> float | None:
        """Return the metric's estimate, if it is a finite number."""
        value = self.values.get(metric)
        return value if is_number(value) else None

    def interval(self, metric: str) -> tuple[float, float] | None:
        """Return the metric's 95% interval, if it has one."""
        low, high = self.number(f"{metric}__low"), self.number(f"{metric}__high")
        return None if low is None or high is None else (low, high)


def estimates(trials: Collection[Trial], plan: Plan) -> Row:
    """Return the columns of every metric. One that some trials lack also gets `<name>__repeats`."""
    found: Row = {}
    metrics = dict.fromkeys(name for trial in trials for name in trial.metrics)
    of_setup = [SETUP_START] if any(SETUP_START in trial.columns for trial in trials) else []
    for name in metrics | dict.fromkeys([*of_setup, *TELEMETRY]):
        values = [trial.value(name) for trial in trials]
        values = [value for value in values if value is not None]
        numbers = [value for value in values if not isinstance(value, bool | str)]
        found |= mean_columns(name, numbers, plan) if numbers else {name: joined(values)}
        if name in metrics and 0 < len(numbers) < len(trials):
            found[f"{name}__repeats"] = len(numbers)
    return found


def mean_columns(name: str, numbers: list[float], plan: Plan) -> Row:
    mean, alpha = estimate(numbers), interval_alpha(plan.policy.sequential)
    low, high = mean.positive_interval(alpha) if min(numbers) >= 0 else mean.interval(alpha)
    if high is not None and (step := plan.resolution(name)):  # a search stops up to a step below the truth
        high = max(high, mean.mean * math.exp(step))
    return {name: mean.mean, f"{name}__low": low, f"{name}__high": high}


def joined(values: list[Any]) -> Any:
    """Return text or a boolean. If the trials differ, all their values are shown."""
    if len(set(values)) > 1:
        return " | ".join(sorted(set(map(str, values))))
    return values[0] if values else None
