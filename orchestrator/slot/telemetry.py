"""Watching a trial's GPUs: what it used, and whether anything else disturbed it."""

import threading
import time
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from orchestrator.slot.gpus import POWER_BRAKE, POWER_CAP, THERMAL, Gpu, GpuReading, Occupancy, has_cuda_open
from orchestrator.slot.host import descendants

BUSY_PERCENT = 10
UNEXPLAINED_BYTES = 80 * 2**20  # more than an MPS server holds, and less than a CUDA context
SETTLE_S = 3.0  # utilisation is a mean over up to a second, so it outlasts the trial that caused it
SETTLE_POLL_S = 0.02


class Card:
    """The readings of one GPU during one trial, and what follows from them.

    In a container, drivers before 535.113 give the host's pids, which match none of ours. Then only counting
    helps: NVML may list as many processes as we have with CUDA open, and any more are foreign.
    """

    def __init__(self, before: GpuReading, friends: set[int]) -> None:
        """`friends` are processes of ours outside the trial that are on this GPU, such as the driver."""
        self._friends, self._most_of_ours = friends, 0
        listed = [pid for pid, _ in before.processes or ()]
        self._earlier = set(listed)
        self._earlier_count = len(listed)
        self.foreign = len([pid for pid in listed if pid not in friends]) > len(friends - self._earlier)
        self.peak_bytes: int | None = None
        self.readings: list[GpuReading] = []
        self.busy: list[GpuReading] = []  # those taken while the trial was on the GPU

    def add(self, reading: GpuReading, ours: set[int]) -> None:
        """`ours` are the trial's processes that use a GPU."""
        self.readings.append(reading)
        # NVML lists a process for a moment after it has closed its files, hence the most seen so far.
        self._most_of_ours = max(self._most_of_ours, len(ours))
        listed = reading.processes or []
        if any(pid in ours for pid, _ in listed):
            self._friends = self._friends | ours
            mine = [size for pid, size in listed if pid in ours]
            self.foreign |= any(pid not in self._friends for pid, _ in listed)
        else:
            mine = [size for pid, size in listed if pid not in self._earlier and self._most_of_ours]
            self.foreign |= len(listed) - self._earlier_count > self._most_of_ours
        if mine:
            self.busy.append(reading)
            if None not in mine:
                self.peak_bytes = max(self.peak_bytes or 0, sum(size or 0 for size in mine))

    def throttled(self, reasons: int) -> bool | None:
        known = [reading.throttle for reading in self.readings if reading.throttle is not None]
        return any(bits & reasons for bits in known) if known else None


class Telemetry:
    """A trial's GPUs from just before it starts until just after it has exited.

    In a container NVML lists no process of another container. Such a neighbour shows only as utilisation or
    as unexplained memory, and only while the trial is not on the GPU itself.
    """

    def __init__(self, gpus: Sequence[Gpu], friends: Mapping[str, set[int]]) -> None:
        """`friends` goes by a GPU's bare UUID."""
        self._gpus = gpus
        self._cards = [Card(gpu.read(), friends.get(gpu.uuid.partition("-")[2], set())) for gpu in gpus]
        self._energy_before = [gpu.energy_mj() for gpu in gpus]
        self._energy_after = self._energy_before
        self.has_unlisted = self._sees_unlisted()

    @property
    def foreign(self) -> bool:
        """Whether another process has been seen on one of the GPUs."""
        return self.has_unlisted or any(card.foreign for card in self._cards)

    def begin_lap(self) -> None:
        """Forget the readings so far, as for a server's next load. What disturbed the GPUs is kept."""
        for card in self._cards:
            card.readings, card.busy, card.peak_bytes = [], [], None
        self._energy_before = [gpu.energy_mj() for gpu in self._gpus]

    def end_lap(self) -> None:
        self._energy_after = [gpu.energy_mj() for gpu in self._gpus]

    def poll(self, *launchers: int) -> None:
        if not self._gpus:
            return
        # Looked up on both sides of the reading, so that one that comes or goes meanwhile is known.
        family = descendants(*launchers)
        ours = set(filter(has_cuda_open, family))
        readings = [gpu.read() for gpu in self._gpus]
        family |= descendants(*launchers)
        ours |= set(filter(has_cuda_open, family))
        for card, reading in zip(self._cards, readings, strict=True):
            listed = {pid for pid, _ in reading.processes or ()}  # one that only draws has no CUDA open
            card.add(reading, ours | (family & listed))

    def finish(self, stop: threading.Event) -> None:
        """Take the last readings, once the trial has exited. This waits for its own traces to fade."""
        self.end_lap()
        deadline = time.monotonic() + SETTLE_S
        while not self.foreign and self._sees_unlisted():
            self.has_unlisted = time.monotonic() >= deadline
            if stop.wait(SETTLE_POLL_S):
                return

    def _sees_unlisted(self) -> bool:
        return any(is_occupied(gpu.occupancy()) for gpu in self._gpus)

    def energy_counter_j(self) -> float | None:
        readings = [reading for gpu in self._gpus if (reading := gpu.energy_mj()) is not None]
        return sum(readings) / 1000 if readings and len(readings) == len(self._gpus) else None

    def contamination(self) -> str | None:
        """Return why the trial's numbers cannot be trusted, if anything disturbed its GPUs."""
        if any(card.foreign for card in self._cards):
            return "another process was on the GPU"
        if self.has_unlisted:
            return "a process that NVML does not list, as from another container, was on the GPU"
        if any(card.throttled(THERMAL) for card in self._cards):
            return "the GPU throttled for heat"
        if any(card.throttled(POWER_BRAKE) for card in self._cards):
            return "a power brake slowed the GPU"
        return None

    def columns(self, index: int = 0, parts: int = 1) -> dict[str, Any]:
        """Return sums, means and maxima over the trial's GPUs, or over one of their equal `parts`."""
        each = len(self._cards) // parts
        own = slice(index * each, (index + 1) * each)
        cards = self._cards[own]

        def over(combine: Any, name: str, readings: list[GpuReading]) -> float | None:
            values = [value for reading in readings if (value := getattr(reading, name)) is not None]
            return float(combine(values)) if values else None

        ends = zip(self._energy_before[own], self._energy_after[own], strict=True)
        energy = [after - before if before is not None and after else 0 for before, after in ends]
        peaks = [card.peak_bytes for card in cards if card.peak_bytes is not None]
        capped = [known for card in cards if (known := card.throttled(POWER_CAP)) is not None]
        busy = [reading for card in cards for reading in card.busy or card.readings]
        return {
            # The counter moves about ten times a second, so a shorter trial has no reading.
            "gpu__energy_j": sum(energy) / 1000 if energy and min(energy) > 0 else None,
            "gpu__memory_peak_gb": sum(peaks) / 2**30 if peaks else None,
            "gpu__sm_clock_mhz": over(fmean, "sm_clock_mhz", busy),
            "gpu__memory_clock_mhz": over(fmean, "memory_clock_mhz", busy),
            "gpu__temperature_c": over(max, "temperature_c", busy),
            "gpu__power_capped": any(capped) if capped else None,
            "gpu__contamination": self.contamination(),
        }


def is_occupied(occupancy: Occupancy) -> bool:
    """Return whether a GPU on which no trial runs is in use all the same."""
    is_busy = (occupancy.busy_percent or 0) >= BUSY_PERCENT
    return is_busy or (occupancy.unexplained_bytes or 0) > UNEXPLAINED_BYTES
