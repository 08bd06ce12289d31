"""A run of loads on servers, as points of throughput and latency."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import pyarrow.compute as pc

from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.space import Point, Space, count, groups
from orchestrator.model import constraint
from orchestrator.model.serving import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    PERCENTILE_METRICS,
    PROBE,
    PROBE_PASSED,
    PROBE_RATE,
)
from orchestrator.stats.difference import is_number
from orchestrator.store.samples import flat

SAME_LENGTH = 1.1  # the ratio within which the loads along one line agree in their token counts


@dataclass(frozen=True)
class Probe:
    """A rate that a config's searches tried."""

    rate: float
    repeats: int
    passed: int  # of those
    metrics: Mapping[str, float]  # their means, if every one of the repeats has them


def probes(run_data: RunData) -> dict[str, list[Probe]]:
    """Return each config's probes, by rising rate."""
    samples = run_data.tables.samples
    samples = flat(samples.filter(pc.starts_with(samples["sample__name"], PROBE)))
    configs = {row["trial__id"]: row["config__id"] for row in run_data.counted("trial__id")}
    loads: dict[tuple[str, int], dict[str, float]] = defaultdict(dict)
    for row in samples.select(["trial__id", "sample__step", "sample__name", "sample__value"]).to_pylist():
        if row["trial__id"] in configs:
            name = row["sample__name"].removeprefix(PROBE)
            loads[row["trial__id"], row["sample__step"]][name] = row["sample__value"]

    by_rate = defaultdict(list)
    for (trial, _), load in loads.items():
        by_rate[configs[trial], load[PROBE_RATE]].append(load)
    found = defaultdict(list)
    for (key, rate), repeats in sorted(by_rate.items()):
        whole = [name for name in repeats[0] if all(is_number(load[name]) for load in repeats)]
        means = {name: fmean(load[name] for load in repeats) for name in whole}
        found[key].append(Probe(rate, len(repeats), sum(bool(load[PROBE_PASSED]) for load in repeats), means))
    return dict(found)


def latency_limits(require: str | None) -> dict[str, list[constraint.Clause]]:
    """Return the latency percentiles that `require` names, each with its limits that are numbers."""
    found: dict[str, list[constraint.Clause]] = {}
    for clause in constraint.parse(require, may_name_baseline=True).clauses if require else ():
        if clause.column in PERCENTILE_METRICS:
            limits = found.setdefault(clause.column, [])
            if clause.factor is None:
                limits.append(clause)
    return found


def pressure_axis(space: Space) -> str | None:
    """Return the client's axis that loads a server harder with the same requests, as concurrency does."""
    client_axes = [axis for axis in space.numeric if axis not in (space.plan.setup_axes or ())]
    for axis in sorted(client_axes, key=lambda axis: -count(space.points, [axis])):
        moving = [axis, *space.in_step(space.points, axis)]
        lines = groups(space.points, [other for other in space.plan.varying if other not in moving])
        if all(has_one_length(line, metric) for line in lines for metric in (INPUT_TOKENS, OUTPUT_TOKENS)):
            return axis
    return None


def has_one_length(points: Sequence[Point], metric: str) -> bool:
    lengths = [length for point in points if (length := point.value(metric))]
    return not lengths or max(lengths) <= SAME_LENGTH * min(lengths)


def gpu_counts(run_data: RunData) -> dict[str, int]:
    """Return how many GPUs each config's server had."""
    rows = run_data.counted("gpu__ids")
    return {row["config__id"]: len(row["gpu__ids"].split(",")) if row["gpu__ids"] else 0 for row in rows}
