"""Watching a trial's GPUs: what it used, and whether anything else disturbed it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any

import psutil

from orchestrator.slot.gpus import POWER_CAP, THERMAL, Gpu, Reading, has_cuda_open


class Card:
    """The readings of one GPU during one trial, and what follows from them.

    In a container NVML gives the host's pids, which match none of ours. Then only counting helps: NVML may
    list as many processes as we have with CUDA open, and any more are foreign.
    """

    def __init__(self, before: Reading, friends: set[int]) -> None:
        """`friends` are processes of ours outside the trial that are on this GPU, such as the driver."""
        self._friends, self._most_of_ours = friends, 0
        listed = [pid for pid, _ in before.processes or ()]
        self._earlier = set(listed)
        self._earlier_count = len(listed)
        self.foreign = len([pid for pid in listed if pid not in friends]) > len(friends - self._earlier)
        self.peak_bytes: int | None = None
        self.readings: list[Reading] = []
        self.busy: list[Reading] = []  # those taken while the trial was on the GPU

    def add(self, reading: Reading, ours: set[int]) -> None:
        """`ours` are the trial's processes that have CUDA open."""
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
    def __init__(self, gpus: Sequence[Gpu], friends: Mapping[str, set[int]]) -> None:
        """`friends` goes by a GPU's bare UUID."""
        self._gpus = gpus
        self._cards = [Card(gpu.read(), friends.get(gpu.uuid.partition("-")[2], set())) for gpu in gpus]
        self._energy_before = [gpu.energy_mj() for gpu in gpus]

    @property
    def foreign(self) -> bool:
        return any(card.foreign for card in self._cards)

    def poll(self, pid: int) -> None:
        if self._gpus:
            # Looked up on both sides of the reading, so that one that comes or goes meanwhile is known.
            ours = on_gpu(pid)
            readings = [gpu.read() for gpu in self._gpus]
            ours |= on_gpu(pid)
            for card, reading in zip(self._cards, readings, strict=True):
                card.add(reading, ours)

    def energy_counter_j(self) -> float | None:
        readings = [reading for gpu in self._gpus if (reading := gpu.energy_mj()) is not None]
        return sum(readings) / 1000 if readings and len(readings) == len(self._gpus) else None

    def contamination(self) -> str | None:
        if self.foreign:
            return "another process was on the GPU"
        return "the GPU throttled for heat" if any(card.throttled(THERMAL) for card in self._cards) else None

    def columns(self) -> dict[str, Any]:
        """Sums, means and maxima over the trial's GPUs."""

        def over(combine: Any, name: str, readings: list[Reading]) -> float | None:
            values = [value for reading in readings if (value := getattr(reading, name)) is not None]
            return float(combine(values)) if values else None

        ends = zip(self._energy_before, [gpu.energy_mj() for gpu in self._gpus], strict=True)
        energy = [after - before if before is not None and after else 0 for before, after in ends]
        peaks = [card.peak_bytes for card in self._cards if card.peak_bytes is not None]
        capped = [known for card in self._cards if (known := card.throttled(POWER_CAP)) is not None]
        busy = [reading for card in self._cards for reading in card.busy or card.readings]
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


def on_gpu(launcher: int) -> set[int]:
    """The launcher's descendants that have CUDA open. It adopts the trial's orphans, so they count too."""
    with suppress(psutil.Error):
        return {p.pid for p in psutil.Process(launcher).children(recursive=True) if has_cuda_open(p.pid)}
    return set()
