"""Each config over several runs or commits: when it broke, its proven steps, and its changes of hardware."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from itertools import groupby, pairwise
from pathlib import Path
from statistics import fmean, geometric_mean

from orchestrator.analysis import words
from orchestrator.analysis.changes import MetricWords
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
from orchestrator.stats.verdict import Speedup, Verdict

SHORT_HASH = 8
IN_TIME = {COMMIT: None, STEP: None}  # the axes that tell one config's moments apart


@dataclass(frozen=True)
class Moment:
    """One config in one run, and at one commit if the run had several."""

    run: str  # as much of its folder's path as tells it from the other runs
    commit: str  # empty if it is not known
    time: datetime  # when the run began, or when its commit was made if it had several
    result: ConfigResult
    values: list[float]  # of its repeats; empty unless it is `ok` and all are positive

    @property
    def name(self) -> str:
        return f"{self.run} ({', '.join(filter(None, [f'{self.time:%Y-%m-%d}', self.commit]))})"

    @property
    def fault(self) -> str | None:
        """Why it has no result that can be used."""
        status, error = self.result.status, self.result.error
        if status.is_failure:
            return f"{status}: {error.splitlines()[0].rstrip('.')}" if error else str(status)
        return self.result.unmet if status is Status.OK else None


@dataclass(frozen=True)
class Step:
    speedup: Speedup
    before: float  # the metric's level, since the step before
    after: float


@dataclass
class Timeline:
    name: str
    moments: list[Moment]
    # Both go by the index of the first moment after the change.
    steps: dict[int, Step] = field(default_factory=dict)
    new_hardware: list[int] = field(default_factory=list)

    @property
    def broke_at(self) -> Moment | None:
        """The first of the failures that it ends with, if it worked before them."""
        working = [index for index, moment in enumerate(self.moments) if not moment.fault]
        return next(iter(self.moments[working[-1] + 1 :]), None) if working else None

    @property
    def loss(self) -> float:
        """The factor by which its latest step made it worse, or else 0."""
        latest = self.steps[max(self.steps)].speedup if self.steps else None
        return latest.inverse.ratio or 0 if latest and latest.verdict is Verdict.SLOWER else 0

    def events(self, say: MetricWords) -> list[str]:
        """Return a sentence for each change, the latest first."""
        found = []
        for index, (last, moment) in enumerate(pairwise(self.moments), 1):
            if index in self.new_hardware:
                old = next(one for one in reversed(self.moments[:index]) if one.values).result.hardware
                found.append(f"At {moment.name} it runs on {moment.result.hardware}, and no longer on {old}.")
            if step := self.steps.get(index):
                levels = f"from {say.value(step.before)} to {say.value(step.after)}"
                found.append(f"At {moment.name} it {say.known(step.speedup)}: it went {levels}.")
            if moment.fault and not last.fault:
                found.append(f"It broke at {moment.name}: {moment.fault}.")
            elif last.fault and not moment.fault:
                found.append(f"At {moment.name} it works.")
        return found[::-1]


@dataclass(frozen=True)
class Timelines:
    objective: Objective
    say: MetricWords
    timelines: list[Timeline]  # those that broke first, then those that got worse, then other steps

    @property
    def headline(self) -> str:
        """The worst news, and then how many configs have such news."""
        first, configs = self.timelines[0], words.plural(len(self.timelines), "config")
        stepped = sum(bool(timeline.steps) for timeline in self.timelines)
        tally = f"A step in {self.say.name} is proven for {stepped or 'none'} of {configs}"
        if moment := first.broke_at:
            others = sum(bool(timeline.broke_at) for timeline in self.timelines) - 1
            more = f", and {words.plural(others, 'more config')} broke too" if others else ""
            return f"{first.name} broke at {moment.name}{more}. {tally}"
        if not first.steps:
            return tally
        index = max(first.steps)
        change = self.say.changed([first.steps[index].speedup.ratio or 1])
        return f"{first.name} {change} since {first.moments[index].name}. {tally}"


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
    followed = followed_configs(runs, ignore)
    refuse_strangers(runs, [{key for keys in own.values() for key in keys} for own in followed])
    configs: dict[str, Config] = {}
    moments: dict[str, list[Moment]] = defaultdict(list)
    for run, name, keys in zip(
        runs, distinct_names([run.folder.path for run in runs]), followed, strict=True
    ):
        series, start = run.whole_series(objective.metric), began(run)
        for result, own in keys.items():
            values = series.get(result.key, []) if result.status is Status.OK else []
            usable = values if all(map(is_positive, values)) else []
            config = {a: value for a, value in result.config.items() if a not in (*IN_TIME, *ignore)}
            for key in own:
                if result.status is Status.OK or key not in configs:
                    configs[key] = run.plan.shown(config)
                moments[key].append(Moment(name, *origin(run, result, start), result, usable))
    axes = list(dict.fromkeys(axis for config in configs.values() for axis in config))
    varying = [axis for axis in axes if len({repr(config.get(axis)) for config in configs.values()}) > 1]
    timelines = [
        Timeline(label(configs[key], varying or axes) if axes else runs[-1].plan.name, own)
        for key, own in moments.items()
    ]
    if all(len(timeline.moments) < 2 for timeline in timelines):
        raise BadInput("no config is in two of these runs, or at two commits, so there is no history")
    for timeline in timelines:
        mark(timeline, objective, len(timelines))
    timelines.sort(key=lambda one: (not one.broke_at, -one.loss, not one.steps))
    with_unit = next((run for run in runs if objective.metric in run.plan.units), ranked[-1])
    return Timelines(objective, MetricWords(with_unit.plan, objective), timelines)


def followed_configs(runs: Sequence[RunData], ignore: Collection[str]) -> list[dict[ConfigResult, list[str]]]:
    """Return each run's results, each with the ids of the timelines that it belongs to.

    A config that failed before it gave any benchmark stands for each that it has in the other runs.
    """
    unnamed = dict.fromkeys({axis for run in runs for axis in run.plan.apart}.difference(ignore))
    keys: list[dict[ConfigResult, str]] = []
    benchmarks: dict[str, dict[str, None]] = defaultdict(dict)
    for run, values_of in zip(runs, comparable(runs, ignore, optional=IN_TIME | unnamed), strict=True):
        for alike in by_values(run, values_of).values():
            only_one(run, alike)
        keys.append({})
        for result in in_commit_order(run):
            values = values_of[result.key] | IN_TIME
            keys[-1][result] = identity(values)
            if identity(values | unnamed) != identity(values):
                benchmarks[identity(values | unnamed)][identity(values)] = None
    return [
        {
            r: list(benchmarks[key]) if r.status.is_failure and key in benchmarks else [key]
            for r, key in own.items()
        }
        for own in keys
    ]


def refuse_strangers(runs: Sequence[RunData], keys: Sequence[set[str]]) -> None:
    """Raise `BadInput` unless shared configs link every run to the first. `keys` has each run's configs."""
    known, left = set(keys[0]), dict(enumerate(keys[1:], 1))
    while linked := [index for index, own in left.items() if not own or not own.isdisjoint(known)]:
        known.update(*map(left.pop, linked))
    if left:
        raise BadInput(
            f"{runs[min(left)].folder.path} shares no config with {runs[0].folder.path}, so they have no "
            "history together; leave one out, or add --ignore AXIS for an axis whose values differ"
        )


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """Return the end of each path: as few of its parts as tell it from the others."""
    depths = range(1, max(len(path.parts) for path in paths) + 1)
    ends = Counter(path.parts[-depth:] for path in paths for depth in depths[: len(path.parts)])
    return [
        str(Path(*next((end for n in depths if ends[end := path.parts[-n:]] == 1), path.parts)))
        for path in paths
    ]


def began(run: RunData) -> datetime:
    times = [time for time in run.tables.trials["trial__started"].to_pylist() if time]
    if not times:
        raise BadInput(f"{run.folder.path} has no trials yet")
    return min(times)


def in_commit_order(run: RunData) -> list[ConfigResult]:
    """Return the results that have run, the oldest commit first."""
    revisions = run.plan.revisions
    order = {value: (revision.time, index) for index, (value, revision) in enumerate(revisions.items())}
    results = [result for result in run.results if result.repeats or result.status.is_failure]
    return sorted(results, key=lambda result: order.get(result.config.get(COMMIT, ""), (0, 0)))


def origin(run: RunData, result: ConfigResult, start: datetime) -> tuple[str, datetime]:
    """Return the commit that a result is of, and its date."""
    if revision := run.plan.revisions.get(result.config.get(COMMIT, "")):
        if revision.is_working_tree:
            return "the working tree", start
        time = datetime.fromtimestamp(revision.time, timezone.utc)
        return f"{revision.commit[:SHORT_HASH]} {revision.subject}", time
    commit = run.plan.commit
    return (commit[:SHORT_HASH] + " with changes" * run.plan.is_dirty if commit else ""), start


def mark(timeline: Timeline, objective: Objective, timelines: int) -> None:
    """Find its changes. A step is sought only among moments on the same hardware."""
    moments = timeline.moments
    measured = [index for index, moment in enumerate(moments) if moment.values]
    eras = [list(era) for _, era in groupby(measured, lambda index: moments[index].result.hardware)]
    timeline.new_hardware = [era[0] for era in eras[1:]]
    for era in eras:
        values = [moments[index].values for index in era]
        found = history_steps(values, objective.maximize, timelines * len(eras))
        levels = [geometric_mean(map(fmean, values[a:b])) for a, b in pairwise([0, *found, len(era)])]
        for (position, speedup), (before, after) in zip(found.items(), pairwise(levels), strict=True):
            timeline.steps[era[position]] = Step(speedup, before, after)
