"""A config's estimates: the mean of each metric over its trials, with an interval."""

import math
from collections.abc import Collection
from typing import Any

from orchestrator.model.columns import SERVER_START, TELEMETRY, Row
from orchestrator.model.plan import RepeatPolicy
from orchestrator.model.trial import Trial
from orchestrator.stats.intervals import estimate, interval_alpha
from orchestrator.stats.rounding import ladder_step


def estimates(trials: Collection[Trial], policy: RepeatPolicy) -> Row:
    """Return the columns of every metric. One that some trials lack also gets `<name>__repeats`."""
    found: Row = {}
    metrics = dict.fromkeys(name for trial in trials for name in trial.metrics)
    of_server = [SERVER_START] if any(SERVER_START in trial.columns for trial in trials) else []
    for name in metrics | dict.fromkeys([*of_server, *TELEMETRY]):
        values = [trial.value(name) for trial in trials]
        values = [value for value in values if value is not None]
        numbers = [value for value in values if not isinstance(value, bool | str)]
        found |= mean_columns(name, numbers, policy) if numbers else {name: joined(values)}
        if name in metrics and 0 < len(numbers) < len(trials):
            found[f"{name}__repeats"] = len(numbers)
    return found


def mean_columns(name: str, numbers: list[float], policy: RepeatPolicy) -> Row:
    mean, alpha = estimate(numbers), interval_alpha(policy.sequential)
    low, high = mean.positive_interval(alpha) if min(numbers) >= 0 else mean.interval(alpha)
    if high is not None and (step := ladder_step(numbers)):  # a search stops up to a step below the truth
        high = max(high, mean.mean * math.exp(step))
    return {name: mean.mean, f"{name}__low": low, f"{name}__high": high}


def joined(values: list[Any]) -> Any:
    """Return text or a boolean. If the trials differ, all their values are shown."""
    if len(set(values)) > 1:
        return " | ".join(sorted(set(map(str, values))))
    return values[0] if values else None
