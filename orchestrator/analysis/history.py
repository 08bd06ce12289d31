"""Each config over several runs or commits, with its proven steps and its changes of hardware."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby

from orchestrator.analysis import words
from orchestrator.analysis.matching import by_values, comparable, only_one
from orchestrator.analysis.run_data import RunData
from orchestrator.errors import BadInput
from orchestrator.model.bisection import STEP
from orchestrator.model.config import Config, identity, label
from orchestrator.model.question import Objective
from orchestrator.model.revisions import COMMIT
from orchestrator.model.status import Status
from orchestrator.model.values import is_positive
from orchestrator.results.config_result import ConfigResult
from orchestrator.stats.between_runs import history_steps
from orchestrator.stats.verdict import Speedup

SHORT_HASH = 8


@dataclass(frozen=True)
class Moment:
    """One config in one run, and at one commit if the run had several."""

    name: str
    result: ConfigResult
    values: list[float]  # of its repeats; empty unless it is `ok` and all are positive


@dataclass
class Timeline:
    name: str
    moments: list[Moment]
    # Both go by the index of the first moment after the change.
    steps: dict[int, Speedup] = field(default_factory=dict)
    new_hardware: list[int] = field(default_factory=list)

    def events(self) -> list[str]:
        """Return a sentence for each change, in order."""
        found = {index: f"it now ran on {self.moments[index].result.hardware}" for index in self.new_hardware}
        found |= {index: f"it became {words.known(step)}" for index, step in self.steps.items()}
        return [f"At {self.moments[index].name} {found[index]}." for index in sorted(found)]


@dataclass(frozen=True)
class Timelines:
    objective: Objective
    unit: str | None
    timelines: list[Timeline]  # those with a step first

    @property
    def headline(self) -> str:
        stepped = sum(bool(timeline.steps) for timeline in self.timelines)
        configs = words.plural(len(self.timelines), "config")
        return f"{self.objective.metric} has a proven step in {stepped or 'none'} of {configs}"


def history(
    runs: Sequence[RunData], minimize: str | None, maximize: str | None, ignore: Collection[str] = ()
) -> Timelines:
    """Put the runs in the order in which they began, and follow each config through them."""
    runs = sorted(runs, key=began)
    ranked = [run for run in runs if any(result.status is Status.OK for result in run.results)] or runs
    objective = ranked[-1].objective(minimize, maximize)
    units = {unit for run in runs if (unit := run.plan.units.get(objective.metric))}
    if len(units) > 1:
        raise BadInput(
            f"the runs have {objective.metric} in {' and '.join(sorted(units))}; give them one --units"
        )
    configs: dict[str, Config] = {}
    moments: dict[str, list[Moment]] = defaultdict(list)
    in_time = {COMMIT: None, STEP: None}
    for run, values_of in zip(runs, comparable(runs, ignore, optional=in_time), strict=True):
        series = run.whole_series(objective.metric)
        for alike in by_values(run, values_of).values():
            only_one(run, alike)
        for result in in_commit_order(run):
            key = identity(values_of[result.key] | in_time)
            config = {a: value for a, value in result.config.items() if a not in (*in_time, *ignore)}
            configs[key] = run.plan.shown(config)
            values = series.get(result.key, []) if result.status is Status.OK else []
            moments[key].append(
                Moment(name_of(run, result), result, values if all(map(is_positive, values)) else [])
            )
    axes = list(dict.fromkeys(axis for config in configs.values() for axis in config))
    varying = [axis for axis in axes if len({repr(config.get(axis)) for config in configs.values()}) > 1]
    timelines = [Timeline(label(configs[key], varying or axes), own) for key, own in moments.items()]
    if all(len(timeline.moments) < 2 for timeline in timelines):
        raise BadInput("no config is in two of these runs, or at two commits, so there is no history")
    for timeline in timelines:
        mark(timeline, objective, len(timelines))
    return Timelines(objective, min(units, default=None), sorted(timelines, key=lambda one: not one.steps))


def began(run: RunData) -> datetime:
    times = [time for time in run.tables.trials["trial__started"].to_pylist() if time]
    if not times:
        raise BadInput(f"{run.folder.path} has no trials yet")
    return min(times)


def in_commit_order(run: RunData) -> list[ConfigResult]:
    """Return the results that have run, the oldest commit first."""
    revisions = run.plan.revisions
    order = {value: (revision.time, index) for index, (value, revision) in enumerate(revisions.items())}
    results = [result for result in run.results if result.repeats]
    return sorted(results, key=lambda result: order.get(result.config.get(COMMIT, ""), (0, 0)))


def name_of(run: RunData, result: ConfigResult) -> str:
    if revision := run.plan.revisions.get(result.config.get(COMMIT, "")):
        return (
            "the working tree"
            if revision.is_working_tree
            else f"{revision.commit[:SHORT_HASH]} {revision.subject}"
        )
    commit = f" ({run.plan.commit[:SHORT_HASH]}{', dirty' * run.plan.is_dirty})" if run.plan.commit else ""
    return run.folder.path.name + commit


def mark(timeline: Timeline, objective: Objective, timelines: int) -> None:
    """Find its changes. A step is sought only among moments on the same hardware."""
    moments = timeline.moments
    measured = [index for index, moment in enumerate(moments) if moment.values]
    eras = [list(era) for _, era in groupby(measured, lambda index: moments[index].result.hardware)]
    timeline.new_hardware = [era[0] for era in eras[1:]]
    for era in eras:
        found = history_steps(
            [moments[index].values for index in era], objective.maximize, timelines * len(eras)
        )
        timeline.steps |= {era[position]: step for position, step in found.items()}
