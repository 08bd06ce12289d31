"""A plan: what a run consists of, as plain data. It is what a run folder's run.json holds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from orchestrator.model.config import Config, label
from orchestrator.model.plots import Plot

FIRST_REPEATS = 3


@dataclass(frozen=True)
class Objective:
    metric: str  # the name of its column
    maximize: bool


@dataclass(frozen=True)
class RepeatPolicy:
    """How often configs repeat, and how results are judged."""

    repeats: int | None = None
    max_repeats: int = 20
    budget: float | None = None
    precision: float = 0.05
    tolerance: float = 0.02
    skip_larger: bool = True
    # Whether the number of repeats may depend on results that were seen: always if they adapt, and also if
    # somebody came back for more.
    sequential: bool = True

    @property
    def fewest(self) -> int:
        return self.repeats or FIRST_REPEATS


@dataclass(frozen=True)
class Draw:
    """The configs are a part of a larger grid."""

    size: int  # of that grid, before filters
    points: dict[str, dict[str, int]]  # where a search found each config; empty for a sample


@dataclass(frozen=True)
class Plan:
    name: str
    task: str
    axes: list[str]
    configs: dict[str, Config]  # by identity, in the grid's order
    # A config's baseline, which is itself for a baseline. It may be missing from `configs`.
    baselines: dict[str, str] = field(default_factory=dict)
    objective: Objective | None = None
    policy: RepeatPolicy = RepeatPolicy()
    grows: list[str] = field(default_factory=list)
    show: list[str] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    draw: Draw | None = None

    @cached_property
    def pairs(self) -> dict[str, str]:
        """Each variant's baseline, where both are in the plan."""
        return {key: base for key, base in self.baselines.items() if key != base and base in self.configs}

    @cached_property
    def baselines_in_use(self) -> frozenset[str]:
        return frozenset(self.pairs.values())

    @cached_property
    def varying(self) -> list[str]:
        """The axes that tell configs apart."""
        return [a for a in self.axes if len({repr(config[a]) for config in self.configs.values()}) > 1]

    def label(self, config: Mapping[str, Any]) -> str:
        return label(config, self.varying or self.axes)
