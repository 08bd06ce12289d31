"""What passes between the driver and a slot: blocks go out, and trials come back."""

from dataclasses import dataclass, field
from typing import Any

from orchestrator.model.config import Config
from orchestrator.model.needs import Resources

BROKEN = ("timeout", "crashed", "error")


@dataclass(frozen=True)
class TrialSpec:
    key: str  # the config's identity
    repeat: int


@dataclass(frozen=True)
class Block:
    """Jobs that run one after another on one slot. It is one Tune trial."""

    id: str
    resources: Resources
    specs: list[TrialSpec]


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
    environment: str = ""  # trials with equal environments must have equal versions
    kind: str = ""  # trials of one kind must have equal hardware
    hardware: str | None = None
    place: str = ""  # the host, and the GPUs in it
    excluded: str | None = None  # why it does not count
    gave_up: bool = False  # it does not count, and no attempt follows
    elapsed: float = 0.0  # how long the sweep had run, over all its starts, when this arrived

    def value(self, column: str) -> Any:
        return self.metrics.get(column, self.columns.get(column))
