"""Why a config differs from its baseline, from a profile of each."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

import pyarrow.compute as pc

from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.words import number
from orchestrator.model.profile import Parts, Profile
from orchestrator.store.samples import VALUES

IDLE, OUTSIDE = "(the GPU is idle)", "(outside any of these)"
MOST_PARTS = 10
BUSY = 0.7  # the share of the time for which the GPU works, unless the host holds it up
LONGEST_LAUNCH_MS = 0.1  # the host's time for a launch, Python included
DISTORTED = 0.3  # the share of the difference by which the profiler may change it
LEAST_DISTORTION = 0.05


@dataclass(frozen=True)
class ProfiledConfig:
    """One config in one region."""

    profile: Profile
    measured_ms: float | None  # in the sweep, without a profiler; None if that timed only the kernels

    @property
    def parts(self) -> dict[str, tuple[float, float]]:
        """The profile's parts, with one for the rest of the time."""
        profile = self.profile
        if profile.kind == Parts.KERNELS:
            return profile.parts | {IDLE: (profile.wall_ms - profile.busy_ms, 0)}
        return profile.parts | {
            OUTSIDE: (max(0, profile.wall_ms - sum(ms for ms, _ in profile.parts.values())), 0)
        }

    @property
    def ms(self) -> float:
        return self.measured_ms or self.profile.wall_ms

    def bound(self) -> str:
        """Return what limits it on a GPU."""
        profile = self.profile
        if profile.kind != Parts.KERNELS:
            return "does no work on the GPU"
        busy = min(1, profile.busy_ms / self.ms)
        facts = f"the GPU works for {busy:.0%} of the time, in {number(profile.launches)} launches"
        if busy >= BUSY:
            return f"is not bound by launches: {facts}"
        if self.ms - profile.busy_ms <= LONGEST_LAUNCH_MS * profile.launches:
            return f"is bound by launches: {facts}"
        return f"is bound by other work on the host, not by launches: {facts}"


@dataclass(frozen=True)
class TimeShare:
    name: str
    ms: tuple[float, float]  # of the baseline, and of the variant
    calls: tuple[float, float]

    @property
    def change_ms(self) -> float:
        return self.ms[1] - self.ms[0]


@dataclass(frozen=True)
class Region:
    """What one `measure.time` or `measure.phase` timed."""

    name: str
    baseline: ProfiledConfig
    variant: ProfiledConfig

    def parts(self) -> list[TimeShare]:
        """Return those that changed most in time, then most in calls, and then the rest as one."""
        theirs, ours = self.baseline.parts, self.variant.parts
        found = []
        for name in theirs | ours:
            ms, calls = zip(theirs.get(name, (0, 0)), ours.get(name, (0, 0)), strict=True)
            found.append(TimeShare(name, ms, calls))
        found.sort(key=lambda part: -abs(part.change_ms))
        shown, rest = found[:MOST_PARTS], found[MOST_PARTS:]
        by_calls = sorted(rest, key=lambda part: -abs(part.calls[1] - part.calls[0]))[: MOST_PARTS // 2]
        shown += [
            part for part in rest if part.name == IDLE or (part in by_calls and len(set(part.calls)) > 1)
        ]
        rest = [part for part in rest if part not in shown]
        if rest:
            ms = sum(part.ms[0] for part in rest), sum(part.ms[1] for part in rest)
            calls = sum(part.calls[0] for part in rest), sum(part.calls[1] for part in rest)
            shown.append(TimeShare(f"({len(rest)} others)", ms, calls))
        return shown

    def findings(self) -> list[str]:
        theirs, ours = self.baseline.profile, self.variant.profile
        found = []
        if Parts.KERNELS in (theirs.kind, ours.kind):
            found += [f"The baseline {self.baseline.bound()}.", f"The variant {self.variant.bound()}."]
        if theirs.waits != ours.waits:
            found.append(
                f"Synchronisations with the GPU in each call: {number(ours.waits)} in the variant, and "
                f"{number(theirs.waits)} in the baseline."
            )
        if self.baseline.measured_ms and self.variant.measured_ms:
            measured, profiled = self.variant.ms / self.baseline.ms, ours.wall_ms / theirs.wall_ms
            if abs(math.log(profiled / measured)) > max(
                LEAST_DISTORTION, DISTORTED * abs(math.log(measured))
            ):
                found.append(
                    f"The profiler changed the difference: the variant took {profiled:.2f}× the baseline's "
                    f"time under it, and {measured:.2f}× without. Trust the calls more than the times."
                )
        return found


def regions(run_data: RunData, profiles: dict[str, list[list[Profile]]]) -> list[Region]:
    """Return the regions that both configs have: timed functions first, and then by their difference.

    `profiles` has those of each trial, for the baseline's id and then for the variant's.
    """
    theirs, ours = (sides(run_data, key, trials) for key, trials in profiles.items())
    found = [Region(name, theirs[name], ours[name]) for name in ours if name in theirs]
    return sorted(
        found, key=lambda one: (one.variant.profile.is_phase, -abs(one.variant.ms - one.baseline.ms))
    )


def sides(run_data: RunData, key: str, trials: Sequence[Sequence[Profile]]) -> dict[str, ProfiledConfig]:
    by_name: dict[str, list[Profile]] = defaultdict(list)
    for profiles in trials:
        for name in dict.fromkeys(profile.name for profile in profiles):
            own = [profile for profile in profiles if profile.name == name]
            by_name[name] += own[1:] if own[0].is_phase and own[1:] else own  # the first may be a warm-up
    return {
        name: ProfiledConfig(mean(own), measured_ms(run_data, key, name)) for name, own in by_name.items()
    }


def mean(profiles: Sequence[Profile]) -> Profile:
    parts = {}
    for name in dict.fromkeys(name for profile in profiles for name in profile.parts):
        times, calls = zip(*(profile.parts.get(name, (0, 0)) for profile in profiles), strict=True)
        parts[name] = fmean(times), fmean(calls)
    return replace(
        profiles[-1],
        parts=parts,
        wall_ms=fmean(profile.wall_ms for profile in profiles),
        busy_ms=fmean(profile.busy_ms for profile in profiles),
        launches=fmean(profile.launches for profile in profiles),
        waits=fmean(profile.waits for profile in profiles),
    )


def measured_ms(run_data: RunData, key: str, name: str) -> float | None:
    """Return the mean over the sweep's trials of the region's median time."""
    counted = {row["trial__id"] for row in run_data.counted("trial__id") if row["config__id"] == key}
    series = run_data.tables.samples.filter(
        (pc.field("sample__name") == name) & (pc.field("config__id") == key)
    )
    rows = [
        row for row in series.to_pylist() if row["trial__id"] in counted and row["sample__clock"] != "cupti"
    ]
    return fmean(median(row[VALUES]) for row in rows) if rows else None
