"""A plan: what a run consists of, as plain data. It is what a run folder's run.json holds."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from orchestrator.model.bisection import Bisection
from orchestrator.model.config import Config, grouped, identity, label
from orchestrator.model.plots import Plot
from orchestrator.model.question import Metric, Question
from orchestrator.model.revisions import Revision
from orchestrator.model.status import TextEnum

VARIANT = "variant"  # the axis of `ab`
AB_TIMES = ("wall_s", "time_ms")  # what `ab` measures of a command, and of a function
FIRST_REPEATS = 3
LARGEST_UNSCREENED = 8  # configs in a race
ENDING_S = 2.0
LEAST_MARGIN_S = 3.0  # late screenings get a second more, and ending them takes time too
OVERRUN = 1.05  # of the seconds of --tune. The promise is 1.1, and most runs leave their margin unused
SEEDS = 2**31 - 1  # a prime, so that steps of any size give each repeat another seed
SEED_STEP = 1_327_217_885


class VerdictRule(TextEnum):
    """How a run is judged. docs/reference/statistics.md describes each."""

    FDR = "fdr"  # the default: it limits the share of verdicts that are false
    STRICT = "strict"  # it limits the chance that any verdict is false

    @property
    def default_tolerance(self) -> float:
        return 0.04 if self is VerdictRule.FDR else 0.02


@dataclass(frozen=True)
class RepeatPolicy:
    """How often configs repeat, and how results are judged."""

    repeats: int | None = None
    max_repeats: int = 20
    budget: float | None = None
    precision: float = 0.05
    tolerance: float = VerdictRule.FDR.default_tolerance
    skip_larger: bool = True
    # Whether the number of repeats may depend on results that were seen: always if they adapt, and also if
    # somebody came back for more.
    sequential: bool = True
    rule: VerdictRule = VerdictRule.FDR
    race: bool = False  # spend repeats only on configs that may still be the best
    screens: bool = False  # screenings choose the configs that get repeats
    guards_slower: bool = False  # limit the chance of any false `slower`, since one fails a build

    @property
    def fewest(self) -> int:
        """The repeats that every config gets."""
        return self.repeats or FIRST_REPEATS


@dataclass(frozen=True)
class Draw:
    """The configs are a part of a larger grid."""

    size: int  # of that grid, before filters
    points: dict[str, dict[str, int]]  # where a search found each config; empty for a sample


@dataclass(frozen=True)
class Tuning:
    """The time that `--tune` allows, over all starts of the run."""

    seconds: float
    confirming_s: float = 0.0  # what the races are expected to take

    @property
    def kept_back_s(self) -> float:
        """That and a margin, since races keep slots less busy than a search does."""
        margin = max(LEAST_MARGIN_S, min(self.confirming_s, self.seconds / 12))
        return self.confirming_s + margin if self.confirming_s else 0.0

    @property
    def deadline(self) -> float:
        """When trials must have ended, so that there is time to stop Ray and write the results."""
        return OVERRUN * self.seconds - min(ENDING_S, self.seconds / 4)


@dataclass(frozen=True)
class Plan:
    name: str
    task: str
    axes: list[str]
    configs: dict[str, Config]  # by id, in the grid's order
    # A config's baseline, which is itself for a baseline. It may be missing from `configs`.
    baselines: dict[str, str] = field(default_factory=dict)
    question: Question = field(default_factory=Question)
    policy: RepeatPolicy = RepeatPolicy()
    metrics: dict[str, Metric] = field(default_factory=dict)  # those about which anything is declared
    labels: dict[str, str] = field(default_factory=dict)  # plain words for metrics and axes
    derives: bool = False  # the sweep has a `derive`, so the journal's derived values apply
    grows: list[str] = field(default_factory=list)
    show: list[str] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    draw: Draw | None = None
    tuning: Tuning | None = None
    # After a search: how much of the variation in its model each axis accounts for. The shares add up to 1.
    importance: dict[str, float] = field(default_factory=dict)
    seed: int = 0  # the trials' seeds come from this
    # How people write a value, if not as JSON does: an enum's member, or 0.10. By axis, then by that JSON.
    names: dict[str, dict[str, str]] = field(default_factory=dict)
    reads_results: bool = False  # a trial may give several cases, which `results.cases` makes into configs
    # The axes that choose a set-up which is slow to start, and which configs use in turn. None without one.
    setup_axes: list[str] | None = None
    rank_axis: str | None = None  # the axis that sets the number of ranks
    is_load: bool = False  # its trials are loads of the built-in client
    load_axis: str | None = None  # the axis that sets a load's concurrency or rate
    is_ab: bool = False  # `ab` made it: the axis `variant` holds its commands or its functions' names
    commit: str | None = None  # the whole hash of HEAD, in the repository where the run last started
    is_dirty: bool = False  # whether a tracked file there differed from that commit
    # With `--git`, by the value of `git__commit`. Their order is the user's, and in a range the oldest first.
    # A bisection has every commit of its range here, and configs only for those that it has tried.
    revisions: dict[str, Revision] = field(default_factory=dict)
    bisection: Bisection | None = None
    # The configs whose trials were replaced: each starts at this repeat, so that its baseline runs beside it.
    first_repeats: dict[str, int] = field(default_factory=dict)
    mixed: list[str] = field(default_factory=list)  # the changes that `--allow-changes` has let pass

    @cached_property
    def units(self) -> dict[str, str]:
        return {name: metric.unit for name, metric in self.metrics.items() if metric.unit is not None}

    def resolution(self, metric: str) -> float:
        return self.metrics[metric].resolution if metric in self.metrics else 0.0

    @cached_property
    def pairs(self) -> dict[str, str]:
        """Each variant's baseline, where both are in the plan."""
        return {key: base for key, base in self.baselines.items() if key != base and base in self.configs}

    @cached_property
    def baselines_in_use(self) -> frozenset[str]:
        return frozenset(self.pairs.values())

    @property
    def comparisons(self) -> int:
        """How many verdicts share the error rate. Each step of a bisection has a rate of its own."""
        return self.benchmarks if self.bisection else len(self.pairs)

    def workload_of(self, key: str) -> str:
        """Return the id of a config's baseline, or else its own. Those that share it run in one block."""
        return self.baselines.get(key, key)

    @property
    def apart(self) -> list[str]:
        """The axes that name a benchmark, if a trial gives several. Benchmarks never compete."""
        return []

    @property
    def benchmarks(self) -> int:
        return 1

    def process_of(self, key: str) -> str:
        """Return the id of the config that is run to measure this one."""
        return key

    def baseline_of(self, key: str) -> str | None:
        """Return the row of a config's baseline, which has only one if it gave none of its benchmarks."""
        baseline = self.baselines.get(key, "")
        return next((one for one in (baseline, self.process_of(baseline)) if one in self.configs), None)

    def seed_of(self, key: str, repeat: int) -> int:
        """Return the seed that a trial shares with its baseline. It is never 0, which Paddle ignores."""
        digest = hashlib.sha256(f"{self.seed} {self.workload_of(key)}".encode()).digest()
        return 1 + (int.from_bytes(digest, "big") + repeat * SEED_STEP) % SEEDS

    @cached_property
    def workloads(self) -> dict[str, list[str]]:
        """The configs of each workload."""
        return grouped(self.configs, self.workload_of)

    def setup_of(self, key: str) -> str:
        """Return an id that configs share if they use one set-up. Without set-ups it is their own."""
        if self.setup_axes is None:
            return key
        return identity([self.configs[key][axis] for axis in self.setup_axes])

    def group_of(self, key: str) -> str:
        """Return an id that the configs of a workload share with all others on its set-ups: one block."""
        return self.workload_of(key) if self.setup_axes is None else self._groups[self.workload_of(key)]

    @cached_property
    def _groups(self) -> dict[str, str]:
        """Each workload's group, named after its first workload."""
        setups = grouped(self.configs, self.setup_of)
        found: dict[str, str] = {}
        for first in self.workloads:
            waiting = [first]
            while waiting:
                workload = waiting.pop()
                if workload not in found:
                    found[workload] = first
                    for key in self.workloads[workload]:
                        waiting += map(self.workload_of, setups.pop(self.setup_of(key), ()))
        return found

    @property
    def is_search(self) -> bool:
        return bool(self.draw and self.draw.points)

    def with_only(self, keys: Iterable[str]) -> "Plan":
        """Return the plan with only these configs and their baselines, in its own order."""
        kept = {one for key in keys for one in (key, self.pairs.get(key, key))}
        configs = {key: config for key, config in self.configs.items() if key in kept}
        baselines = {key: self.baselines[key] for key in configs if key in self.baselines}
        return replace(self, configs=configs, baselines=baselines)

    def is_screened(self, key: str) -> bool:
        """Return whether a config gets repeats only if its screenings earn it those."""
        if not self.policy.screens:
            return False
        return (
            self.is_search or not self.policy.race or len(self.races[self.race_of(key)]) > LARGEST_UNSCREENED
        )

    def rivalry_of(self, key: str) -> str:
        """Return an id that configs share if one winner is chosen among them."""
        if self.question.each is None and self.baselines:
            return self.workload_of(key)
        return self.values_of(key, [*(self.question.each or []), *self.apart])

    def race_of(self, key: str) -> str:
        """Return an id that configs share if they race each other. Without a race, the workload's."""
        if self.policy.race and self.question.each is not None:
            return self.values_of(key, [*self.question.each, *self.apart])
        return self.contest_of(key)

    def contest_of(self, key: str) -> str:
        """Return an id that configs share if their repeats are planned together.

        A contest holds whole races, and the baselines that must run beside their configs.
        """
        is_by_baseline = self.question.each is None and self.baselines and not self.is_search
        if is_by_baseline or not self.policy.race:
            return self.workload_of(key)
        return self.values_of(key, self._contest_axes)

    @cached_property
    def _contest_axes(self) -> list[str]:
        """Those of `each` on which every config agrees with its baseline. A search may yet find any pair."""
        each = [] if self.is_search else self.question.each or []
        pairs = [(self.configs[key], self.configs[baseline]) for key, baseline in self.pairs.items()]
        return [a for a in each if all(repr(ours[a]) == repr(base[a]) for ours, base in pairs)] + self.apart

    def values_of(self, key: str, axes: Iterable[str]) -> str:
        """Return an id that configs share if they agree on these axes."""
        return repr([self.configs.get(key, {}).get(axis) for axis in axes])

    @cached_property
    def races(self) -> dict[str, list[str]]:
        """The configs of each race."""
        return grouped(self.configs, self.race_of)

    @cached_property
    def varying(self) -> list[str]:
        """The axes that tell configs apart."""
        return [a for a in self.axes if len({repr(config[a]) for config in self.configs.values()}) > 1]

    def shown(self, config: Mapping[str, Any]) -> Config:
        """Return a config as people read it, with each value by its name."""
        names = self.names
        return {a: names[a].get(json.dumps(v), v) if a in names else v for a, v in config.items()}

    def label(self, config: Mapping[str, Any]) -> str:
        """Return a config's name. An axis that is None does not apply, and is left out."""
        axes = self.varying or self.axes
        return label(self.shown(config), [axis for axis in axes if config.get(axis) is not None] or axes)

    @property
    def held_fixed(self) -> str:
        """A label of the values that all configs share. It is empty if there are none."""
        first = next(iter(self.configs.values()))
        fixed = [axis for axis in self.axes if axis not in self.varying and first[axis] is not None]
        return label(self.shown(first), fixed) if fixed else ""
