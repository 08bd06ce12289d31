"""What passes between the driver and a slot: blocks go out, and trials come back."""

from dataclasses import dataclass, field
from typing import Any

from orchestrator.plan.grid import Config
from orchestrator.plan.needs import Shape

BROKEN = ("timeout", "crashed", "error")


@dataclass(frozen=True)
class Job:
    key: str  # the config's identity
    repeat: int


@dataclass(frozen=True)
class Block:
    """Jobs that run one after another on one slot. It is one Tune trial."""

    id: str
    shape: Shape
    jobs: list[Job]


@dataclass
class Trial:
    """One process. It is what a line of the journal holds."""

    id: str
    key: str
    config: Config
    repeat: int
    block: str
    status: str
    error: str | None = None
    metrics: dict[str, Any] = field(default_factory=dict)  # by column name
    columns: dict[str, Any] = field(default_factory=dict)  # the engine's own
    samples: list[dict[str, Any]] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    runtime: str = ""  # trials with equal runtimes must have equal versions
    kind: str = ""  # trials of one kind must have equal hardware
    hardware: str | None = None
    place: str = ""  # the host, and the GPUs in it
    excluded: str | None = None  # why it does not count
    gave_up: bool = False  # it does not count, and no attempt follows
    elapsed: float = 0.0  # how long the sweep had run, over all its starts, when this arrived

    def value(self, column: str) -> Any:
        return self.metrics.get(column, self.columns.get(column))


def at_least_as_large(config: Config, than: Config, grows: list[str]) -> bool:
    """Whether `config` must run out of memory if `than` did."""

    def no_smaller(axis: str) -> bool:
        a, b = config[axis], than.get(axis)
        return a == b or (
            axis in grows and isinstance(a, int | float) and isinstance(b, int | float) and a > b
        )

    return bool(grows) and all(map(no_smaller, config))
