"""What the driver tells slots."""

import math
import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from orchestrator.environments.checkout import Shipment
from orchestrator.model.config import Config
from orchestrator.model.needs import Environment, Resources
from orchestrator.model.output import Pairing
from orchestrator.model.roofline import Peaks
from orchestrator.model.secrets import Secrets
from orchestrator.model.trial import Block, TrialSpec
from orchestrator.plan.source import Source

MOST_LANES = 16  # screenings side by side on a slot. Each has a CUDA context of about 0.5 GiB


@dataclass(frozen=True)
class Call:
    """How to run one config."""

    arguments: Config
    environment: int  # its position in the launchable's list, since its variables may be secret
    commit: str | None = None
    setup: "Call | None" = None  # of the process that must be up meanwhile


@dataclass(frozen=True)
class Launchable:
    """Code that a slot starts processes of."""

    source: Source
    preparations: dict[Environment, list[Config]]  # the calls of `prepare`, for every environment
    install: str | None = None  # the command that installs what it needs
    program: str | None = None  # the outside program that it runs, if any
    shipment: Shipment | None = None  # with `--git`

    @cached_property
    def environments(self) -> list[Environment]:
        """Those of all configs, without their revisions."""
        return list(self.preparations)

    @cached_property
    def scripts(self) -> list[bytes]:
        """An outside program's command line, and the source files that it names."""
        return (
            [*self.source.beside.values(), *map(os.fsencode, self.source.code.values())]
            if self.program
            else []
        )

    def call(self, arguments: Config, environment: Environment) -> Call:
        return Call(arguments, self.environments.index(environment.at(None)), environment.commit)

    def environment(self, call: Call) -> Environment:
        return self.environments[call.environment].at(call.commit)


@dataclass(frozen=True)
class SlotSettings:
    """What is the same for the whole sweep. It may hold secrets, so it is never written to a file."""

    version: str
    task: Launchable
    setup: Launchable | None  # what the slot starts before trials, and keeps for several
    setup_control: Any
    forwarded: dict[str, str]
    secrets: Secrets
    cwd: str
    driver_on_gpus: dict[str, set[int]]  # its pid, under the UUID of each GPU that it uses itself
    timeout: float
    is_timeout_given: bool  # by the user
    screening_timeout: float
    grows: list[str]
    keep_contaminated: bool
    is_cold: bool
    ranks_whole_trials: bool  # by a figure such as trial__task_s, which a task's own warm-up is part of
    is_profiled: bool  # for an explanation; such trials have a folder of their own
    has_baseline: bool  # so timed calls are checked
    asked: list[str]  # the columns that the answer rests on
    start_id: str  # a build that has failed is tried again only at the sweep's next start
    early_launchers: str | None = None  # where the driver keeps launchers that it started early

    @property
    def setup_timeout(self) -> float | None:
        return self.timeout if self.is_timeout_given else None

    @property
    def launchables(self) -> list[Launchable]:
        return [self.task, self.setup] if self.setup else [self.task]


@dataclass(frozen=True)
class Screening:
    """What a slot needs to know to run screenings side by side."""

    most_lanes: int
    judged: list[str]  # see `Question`
    # By config, but for baselines: an id that it shares with those that it may beat.
    rivalries: dict[str, str]
    left_s: float = math.inf  # after that, they are dropped unfinished


@dataclass(frozen=True)
class BlockRequest:
    """One block, with what a slot needs to run it. Tune writes it to disk, so it holds no secret."""

    block: Block
    pairings: dict[TrialSpec, Pairing]
    configs: dict[str, Config]  # those of the block, and their baselines
    calls: dict[str, Call]  # for each of those
    reserved: Resources  # what is really held: on a cluster with no GPU, cores
    hardware: str | None  # the model that earlier trials of this kind ran on
    set_aside: list[str]  # places that must not run anything
    # What Ray holds on each node for the reserved cores: with hyperthreads, more than their number.
    ray_cpus: tuple[int, ...] = (0,)
    ranks: dict[str, int | None] = field(default_factory=dict)  # how many each of `configs` has
    peaks: dict[str, Peaks] = field(default_factory=dict)  # that the run has measured, by their hardware
    screening: Screening | None = None  # if its trials are screenings
    repeats_take_turns: bool = False  # two trials of one config must not run side by side on a node

    def extend(self, more: "BlockRequest") -> None:
        """Take on more screenings of the same block."""
        assert self.screening and more.screening
        self.block.specs.extend(more.block.specs)
        self.screening.rivalries.update(more.screening.rivalries)
        self.pairings.update(more.pairings)
        self.configs.update(more.configs)
        self.calls.update(more.calls)
        self.ranks.update(more.ranks)
