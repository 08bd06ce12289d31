"""Where a trial's process runs: alone on cores and GPUs that are watched, or beside a set-up."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from orchestrator.model.config import Config
from orchestrator.model.needs import Resources
from orchestrator.model.status import Status
from orchestrator.slot.cores import CoreAllocator, Pinning
from orchestrator.slot.events import Disturbed
from orchestrator.slot.gpus import Gpu
from orchestrator.slot.settings import Call, SlotSettings
from orchestrator.slot.supervise import Ending
from orchestrator.slot.telemetry import Telemetry

WAIT_FOR_GPU_S = 5
WAITING_FOR_CORES = "waiting for free CPU cores"

Say = Callable[[str], None]


@dataclass(frozen=True)
class Wanted:
    """The trial that a stage is set for."""

    call: Call
    repeat: int
    seed: int
    reserved: Resources
    say: Say


@dataclass(frozen=True)
class Stage:
    arguments: Config  # of the task
    pinning: Pinning  # of the trial's process
    telemetry: Telemetry
    columns: dict[str, object] = field(default_factory=dict)
    # Beside a set-up, the cores and the memory to watch are its own.
    setup_launcher: int | None = None
    setup_pinning: Pinning | None = None
    has_ended: Callable[[], bool] = lambda: False


class StageFailed(Exception):
    """A set-up did not get ready, or did not survive a trial."""

    def __init__(self, status: Status, message: str, was_lost: bool = False) -> None:
        """It `was_lost` with its launcher, which says nothing about the config."""
        super().__init__(message)
        self.status, self.was_lost = status, was_lost

    @property
    def ending(self) -> Ending:
        """The trial's ending, by which it counts or runs again."""
        return Ending() if self.was_lost else Ending(result={"status": self.status})


class Stages:
    """Gives each trial cores and GPU readings of its own."""

    def __init__(
        self, settings: SlotSettings, gpus: list[Gpu], cores: CoreAllocator, stop: threading.Event
    ) -> None:
        self._settings, self._gpus, self._cores, self._stop = settings, gpus, cores, stop

    @contextmanager
    def cores(self, reserved: Resources, say: Say) -> Iterator[Pinning]:
        """Hold the slot's cores."""
        with self._cores.claim(reserved.cpus, partial(say, WAITING_FOR_CORES)) as pinning:
            yield pinning

    @contextmanager
    def stage(self, wanted: Wanted) -> Iterator[Stage]:
        with self.cores(wanted.reserved, wanted.say) as pinning:
            telemetry = self._telemetry()
            yield Stage(wanted.call.arguments, pinning, telemetry)
        telemetry.finish(self._stop)

    def _telemetry(self) -> Telemetry:
        """Start watching, after a short wait for a foreign process to leave."""
        until = time.monotonic() + (0 if self._settings.keep_contaminated else WAIT_FOR_GPU_S)
        while (telemetry := Telemetry(self._gpus, self._settings.driver_on_gpus)).foreign:
            if time.monotonic() >= until or self._stop.wait(0.25):
                break
        return telemetry

    def load(self, call: Call, say: Say) -> None:
        """Build what the config's stage needs. Raise `BuildFailed`."""

    def installed(self, call: Call) -> dict[str, str]:
        """Return the versions of the packages that were installed for the config's stage."""
        return {}

    def take_log(self) -> bytes:
        """Return what belongs in the latest trial's log beside its own output."""
        return b""

    def latest_log(self) -> bytes:
        """Return the end of that, for the trial that is running. Another thread calls this."""
        return b""

    def ran(self, trial_id: str, is_good: bool) -> None:
        """Take note of the trial that has just used the stage."""

    def take_disturbed(self) -> list[Disturbed]:
        """Return the trials that turned out to have been disturbed after they were reported."""
        return []

    def clear(self) -> None:
        """End what has been kept for further trials."""

    def close(self) -> None:
        """Give back all that it holds."""
