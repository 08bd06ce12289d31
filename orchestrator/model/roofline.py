"""The work that a task says a timed call does, the hardware's peaks, and what follows from the two."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestrator.model.columns import GB_PER_S, ROOFLINE, TFLOPS, Row
from orchestrator.model.config import grouped

WORK = "trial__work"  # JSON: a trial's `Work`, with the peaks
STANDS_FOR = {"complex64": "float32", "complex128": "float64", "uint8": "int8"}
NOT_DONE = "either the work was not done"  # in the reason for an impossible rate


@dataclass(frozen=True)
class Peaks:
    """The highest rates that were measured on one GPU, or on a trial's CPU cores."""

    hardware: str  # a run has one measurement of each
    tflops: dict[str, float]  # by dtype
    memory_gb_per_s: float
    cache_gb_per_s: float
    cache_bytes: int | None  # of a GPU's L2. On a CPU, any data may be in some cache
    margin: float  # a rate of over this many times its peak is impossible


@dataclass(frozen=True)
class Work:
    """One `measure.time` that was given `flops` or `bytes`."""

    name: str
    ms: float
    flops: float | None = None
    bytes: float | None = None
    dtype: str | None = None  # of the first array
    array_bytes: int | None = None  # its size
    is_flushed: bool = False
    gpus: int = 0  # that its process held, or 0 if it used none
    peaks: Peaks | None = None

    @property
    def roof_dtype(self) -> str | None:
        """The dtype whose peak applies."""
        dtype = self.dtype or ""
        return "float8" if dtype.startswith("float8") else STANDS_FOR.get(dtype, self.dtype)

    @property
    def devices(self) -> int:
        return self.gpus or 1

    def least_ms(self) -> float | None:
        """Return the time that the call would take on the roofline, if its roofs are known."""
        if not self.peaks or (self.flops and self.roof_dtype not in self.peaks.tflops):
            return None
        computing = self.flops / self.peaks.tflops[str(self.roof_dtype)] / 1e9 if self.flops else 0
        moving = self.bytes / self.peaks.memory_gb_per_s / 1e6 if self.bytes else 0
        return max(computing, moving) / self.devices

    def why_no_share(self) -> str | None:
        """Return a warning if there are peaks, but none for the dtype."""
        if not self.peaks or self.least_ms():
            return None
        if not self.dtype:
            cause = "neither its inputs nor its result hold an array, whose dtype would choose the peak"
        else:
            cause = f"no peak was measured for {self.dtype}, only for {', '.join(self.peaks.tflops)}"
        return f"{self.name} has no share of the roofline, as {cause}"

    def _most_gb_per_s(self, peaks: Peaks) -> float:
        """Return the peak for this call's bytes, with as much of its data in the cache as may fit."""
        if peaks.cache_bytes is None:
            return peaks.cache_gb_per_s
        # A call may pass over its data many times, so the data can be smaller than its bytes.
        size = min(self.bytes or math.inf, self.array_bytes or math.inf)
        # After a flush, what it reads comes from memory, but what it writes may still stay in the cache.
        uncached = max(1 - peaks.cache_bytes * self.devices / size, 0.5 if self.is_flushed else 0)
        return min(peaks.cache_gb_per_s, peaks.memory_gb_per_s / uncached if uncached > 0 else math.inf)

    def fault(self) -> str | None:
        """Return why the call cannot have done its work in its time, if so."""
        if not (peaks := self.peaks):
            return None
        dtype = max(peaks.tflops, key=peaks.tflops.__getitem__)
        for argument, amount, unit, peak, note in (
            ("flops", (self.flops or 0) / 1e9, "TFLOP/s", peaks.tflops[dtype], f"in any dtype ({dtype})"),
            ("bytes", (self.bytes or 0) / 1e6, "GB/s", self._most_gb_per_s(peaks), "for this data"),
        ):
            if amount > peaks.margin * peak * self.devices * self.ms:
                rate = amount / self.ms if self.ms else math.inf
                return (
                    f"{self.name} ran at {figure(rate)} {unit}, over {peaks.margin:g}× the "
                    f"{figure(peak * self.devices)} {unit} that its hardware reached {note}: "
                    f"{NOT_DONE}, or {argument}= is too large"
                )
        return None


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def too_fast(work: Iterable[Work]) -> str | None:
    """Return why a trial is `wrong`, if one of its timings beats the hardware."""
    return next(filter(None, (one.fault() for one in work)), None)


def rates(work: Sequence[Work]) -> Row:
    """Return the metrics. Timings that share a name give their total work over their total time."""
    found = {}
    for name, calls in grouped(work, lambda one: one.name).items():
        for ending, amounts, scale in (
            (TFLOPS, [one.flops for one in calls], 1e9),
            (GB_PER_S, [one.bytes for one in calls], 1e6),
            (ROOFLINE, [one.least_ms() for one in calls], 1),
        ):
            if ms := sum(one.ms for one, amount in zip(calls, amounts, strict=True) if amount):
                found[name + ending] = sum(filter(None, amounts)) / scale / ms
    return found
