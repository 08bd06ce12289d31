"""What the driver hears from slots, and about them."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field

from orchestrator.model.output import OutputCheck
from orchestrator.model.status import Status
from orchestrator.model.trial import Exclusion, Trial

PART_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Written:
    """How a file changed during a trial, by whatever process."""

    changed_ns: int | None  # None if it is gone
    count: int | None  # of its writes, where the system tells
    was_read: bool  # after the last of them


@dataclass(frozen=True)
class Finished:
    """A trial has ended."""

    trial: Trial
    log: bytes
    artifacts: dict[str, bytes] = field(default_factory=dict)
    exclusion: Exclusion | None = None  # if it was disturbed, or killed from outside
    warms_itself: bool = False  # its figures leave out any compiling
    written: dict[str, Written] | None = None  # for a command, the files that changed in its folder


@dataclass(frozen=True)
class ArtifactPart:
    """The next piece of a large artifact, ahead of its trial. Tune copies a result many times."""

    trial: str  # its id
    name: str
    data: bytes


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


@dataclass(frozen=True)
class FreeLanes:
    """So many more screenings could begin at once. The driver may extend the block before the next event."""

    count: int


Event = Finished | ArtifactPart | OutputCheck | Disturbed | Refusal | FreeLanes  # what a slot sends


@dataclass(frozen=True)
class SlotLoss:
    """A slot or its node has died."""

    status: Status  # what its trial gets if this keeps happening
    reason: str


def in_parts(events: Generator[Event]) -> Generator[Event]:
    """Yield the events, with none that has more than `PART_BYTES` of artifacts."""
    with closing(events):
        for event in events:
            room = PART_BYTES
            for name in list(event.artifacts) if isinstance(event, Finished) else ():
                assert isinstance(event, Finished)
                if len(event.artifacts[name]) <= room:
                    room -= len(event.artifacts[name])
                    continue
                data, event.artifacts[name] = event.artifacts[name], b""
                for start in range(0, len(data), PART_BYTES):
                    yield ArtifactPart(event.trial.id, name, data[start : start + PART_BYTES])
            yield event
