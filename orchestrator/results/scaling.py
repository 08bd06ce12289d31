"""Scaling efficiency: what more ranks give, as a share of what they would at best."""

import math
from collections.abc import Mapping

from orchestrator.model.columns import Row
from orchestrator.model.config import Config, grouped, identity
from orchestrator.model.ranks import EFFICIENCY, RANKS, SCALING_AXIS, WEAK_EFFICIENCY
from orchestrator.results.judge import Judge
from orchestrator.stats.difference import is_number, unpaired
from orchestrator.stats.intervals import interval_alpha


def lines(configs: Mapping[str, Config], axis: str) -> list[list[str]]:
    """Return the groups of two or more configs that differ only in `axis`."""
    found = grouped(configs, lambda key: identity(configs[key] | {axis: None}))
    return [line for line in found.values() if len(line) > 1]


def rank_axis(configs: Mapping[str, Config], ranks: Mapping[str, int]) -> str | None:
    """Return the first axis of numbers along which the number of ranks always changes."""
    known = {key: configs[key] for key in ranks}
    for axis in next(iter(known.values()), ()):
        along = lines(known, axis) if all(is_number(config[axis]) for config in known.values()) else []
        if along and all(len({ranks[key] for key in line}) == len(line) for line in along):
            return axis
    return None


def efficiencies(judge: Judge) -> dict[str, Row]:
    """Return each config's efficiency against its like with the fewest ranks, if ranks are an axis."""
    plan = judge.state.plan
    ranks, series = {}, {}
    for key in plan.configs:
        trials = judge.trials(key)
        count = next((trial.columns.get(RANKS) for trial in trials.values()), None)
        if count and (values := judge.objective_values(trials)):
            ranks[key], series[key] = count, list(values.values())
    axis = rank_axis(plan.configs, ranks)
    if not axis or not plan.question.objective:
        return {}
    found: dict[str, Row] = {}
    for line in lines({key: plan.configs[key] for key in ranks}, axis):
        fewest = min(line, key=ranks.__getitem__)
        for key in line:
            gain = unpaired(series[key], series[fewest], plan.question.objective.maximize).gain
            ends = (None, None) if key == fewest else gain.interval(interval_alpha(plan.policy.sequential))
            ideals = {EFFICIENCY: ranks[key] / ranks[fewest]}
            if not plan.question.objective.maximize:  # a time does not show whether more ranks did more work
                ideals[WEAK_EFFICIENCY] = 1
            found[key] = {
                name + suffix: None if value is None else math.exp(value) / ideal
                for name, ideal in ideals.items()
                for suffix, value in zip(("", "__low", "__high"), (gain.mean, *ends), strict=True)
            }
            found[key][SCALING_AXIS] = axis
    return found
