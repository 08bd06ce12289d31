"""What the driver hears from slots, and about them."""

from dataclasses import dataclass, field

from orchestrator.model.output import OutputCheck
from orchestrator.model.status import Status
from orchestrator.model.trial import Exclusion, Trial


@dataclass(frozen=True)
class Finished:
    """A trial has ended."""

    trial: Trial
    log: bytes
    artifacts: dict[str, bytes] = field(default_factory=dict)
    exclusion: Exclusion | None = None  # if it was disturbed, or killed from outside
    written: dict[str, int] | None = (
        None  # for a command, the files that changed in its folder, with their times
    )


@dataclass(frozen=True)
class Refusal:
    """The slot runs no more of this block."""

    place: str
    reason: str | None  # None if the driver itself has set this place aside
    bad_input: bool = False


@dataclass(frozen=True)
class Disturbed:
    """A trial that has been reported turns out to have been disturbed."""

    trial: str  # its id
    reason: str


Event = Finished | OutputCheck | Disturbed | Refusal  # what a slot sends


@dataclass(frozen=True)
class SlotLoss:
    """A slot or its node has died."""

    status: Status  # what its trial gets if this keeps happening
    reason: str
