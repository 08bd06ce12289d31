"""What passes between the driver and a slot: blocks go out, and trials come back."""

import re
import secrets
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from orchestrator.model.columns import LANES, SETUP_WAIT
from orchestrator.model.config import Config
from orchestrator.model.needs import Resources
from orchestrator.model.output import OutputCheck, Outputs
from orchestrator.model.readout import Readout
from orchestrator.model.roofline import Peaks, Work, rates
from orchestrator.model.status import Status

# A screening is a trial that only helps to choose configs. Its repeat is negative: -1, then -2, and so on.
FIRST_SCREENING, LONE_SCREENING = -1, -9  # the latter never runs beside others
SCREENED = "a screening, which only chose among the configs"  # why a good one is in no estimate


@dataclass(frozen=True)
class TrialSpec:
    """A trial that is wanted: one repeat of one config."""

    key: str  # the config's id
    repeat: int

    @property
    def is_screening(self) -> bool:
        return self.repeat < 0

    def new_trial_id(self) -> str:
        """Return an id for one attempt at this trial."""
        number = f"s{-self.repeat}" if self.is_screening else self.repeat
        return f"{self.key}-{number}-{secrets.token_hex(3)}"


@dataclass(frozen=True)
class Block:
    """Trials that run on one slot: one after another, or screenings side by side. It is one Tune trial."""

    id: str
    resources: Resources
    specs: list[TrialSpec]


@dataclass(frozen=True)
class Trial:
    """What one process did. Whether it counts can change later, so an `Exclusion` says that."""

    id: str
    key: str  # the config's id
    config: Config
    repeat: int
    block: str
    status: Status
    error: str | None = None
    metrics: dict[str, Any] = field(default_factory=dict)  # the task's, by column name
    columns: dict[str, Any] = field(default_factory=dict)  # the engine's own
    samples: list[dict[str, Any]] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    environment: str = ""  # a digest; trials with equal environments must have equal versions
    kind: str = ""  # trials of one kind must have equal hardware
    hardware: str | None = None
    gpu_layout: str = ""  # trials of one layout must have equal links between their GPUs
    place: str = ""  # the host, and the GPUs in it
    elapsed: float = 0.0  # how long the sweep had run, over all its starts, when this arrived
    outputs: Outputs = field(default_factory=dict)
    work: list[Work] = field(default_factory=list)  # its timings that stated `flops` or `bytes`
    readout: Readout | None = None  # a command's cases and units
    warnings: list[str] = field(default_factory=list)
    recipe: str = ""  # the digest of its config's hardware and files
    written: dict[str, str] = field(
        default_factory=dict
    )  # the named files that changed meanwhile, as digests

    @property
    def is_screening(self) -> bool:
        return self.repeat < 0

    @property
    def slot_s(self) -> float:
        """Its share of a slot's time, with the start of a server that it waited for."""
        own = float(self.columns.get("trial__wall_s") or 0) / int(self.columns.get(LANES, 1))
        return own + float(self.columns.get(SETUP_WAIT) or 0)

    def value(self, column: str) -> Any:
        """Return a metric or one of the engine's columns, or None if the trial has neither."""
        return self.metrics.get(column, self.columns.get(column))

    def with_peaks(self, known: dict[str, Peaks]) -> "Trial":
        """Return the trial as judged by the `known` peaks, to which it adds those of other hardware."""
        work = [
            replace(one, peaks=known.setdefault(one.peaks.hardware, one.peaks)) if one.peaks else one
            for one in self.work
        ]
        return self if work == self.work else replace(self, work=work, metrics=self.metrics | rates(work))

    def compacted(self) -> "Trial":
        """Return the trial with its samples in arrays, which take a quarter of the memory of lists."""
        return replace(self, samples=[one | {"values": array("d", one["values"])} for one in self.samples])


@dataclass(frozen=True)
class Activity:
    """The trial that a slot is at. Two are equal unless one has something new to say."""

    spec: TrialSpec
    said: str | None = None  # the last thing, as by `measure.progress`
    seconds: float = field(default=0.0, compare=False)  # so far, with its builds, imports and set-up
    log: bytes = field(default=b"", compare=False)  # the end of it


@dataclass(frozen=True)
class Exclusion:
    """Why a trial does not count."""

    reason: str
    gave_up: bool = False  # it was the last attempt, so its repeat is not wanted again


@dataclass
class Derived:
    """What the sweep's `derive` gave. Only a driver has the function, so the journal keeps this for others.

    A trial's id has its objective and costs. A digest of a config's first trials has what a race went by.
    """

    values: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Takes a run's state, some configs and a number of repeats, and gives each config's columns.
    compute: Callable[[Any, list[str], int], dict[str, dict[str, Any]]] | None = None
    computed: set[str] = field(default_factory=set)  # by this driver; an earlier one's `derive` may differ
    unsaved: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add(self, digest: str, values: dict[str, Any]) -> None:
        self.computed.add(digest)
        if repr(values) != repr(self.values.get(digest)):  # NaN differs from itself
            self.values[digest] = self.unsaved[digest] = values


@dataclass
class History:
    """Everything that has happened in a run. The dicts go by the trial's id."""

    trials: dict[str, Trial] = field(default_factory=dict)
    exclusions: dict[str, Exclusion] = field(default_factory=dict)
    checks: dict[str, OutputCheck] = field(default_factory=dict)
    derived: Derived = field(default_factory=Derived)

    def add(self, trial: Trial, exclusion: Exclusion | None = None) -> None:
        self.trials[trial.id] = trial
        if exclusion:
            self.exclusions[trial.id] = exclusion

    def exclude(self, trial_id: str, reason: str) -> None:
        """Stop counting a trial, so that its repeat is wanted again. An earlier reason stays."""
        self.exclusions[trial_id] = Exclusion(self.reason_excluded(trial_id) or reason)

    def reason_excluded(self, trial_id: str) -> str | None:
        exclusion = self.exclusions.get(trial_id)
        return exclusion.reason if exclusion else None

    def reason_unused(self, trial: Trial) -> str | None:
        """Return why the tables mark a trial as excluded. A screening that failed is its config's result."""
        has_only_chosen = trial.is_screening and trial.status is Status.OK
        return self.reason_excluded(trial.id) or (SCREENED if has_only_chosen else None)

    def counted(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.id not in self.exclusions]


def without_numbers(error: str | None) -> str:
    """Return what errors share if they differ only in their numbers and sizes."""
    return re.sub(r"[0-9.,e+-]*[0-9]( [KMG]iB)?", "", error or "")
