"""Making one trial of many ranks: first of those on a node, and then of the nodes."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass, replace
from enum import IntEnum
from pathlib import Path
from statistics import median
from typing import Any, Protocol

from orchestrator.measure.team import Meeting
from orchestrator.model.columns import GPU_LINKS
from orchestrator.model.compile_caches import CACHE, CacheState
from orchestrator.model.config import Config
from orchestrator.model.needs import Resources
from orchestrator.model.ranks import DETAILS, NODES, RANKS, STRAGGLER, UNTIL_COLLECTIVE, of_rank, split_rank
from orchestrator.model.status import Status
from orchestrator.model.trial import Trial, TrialSpec
from orchestrator.outputs.saved import Saved
from orchestrator.slot.cores import Pinning
from orchestrator.slot.events import Finished, Refusal
from orchestrator.slot.output_checks import Compared
from orchestrator.slot.settings import BlockRequest
from orchestrator.slot.supervise import Ending
from orchestrator.slot.telemetry import Telemetry

# What a rank sees when another one has gone.
BROKEN_CONNECTION = re.compile(
    r"Connection (reset|closed|refused)|Broken ?[Pp]ipe|Socket closed|Dist(Network|Store)Error|gloo/transport"
    r"|ncclRemoteError|remote process exited|NCCL communicator was aborted"
)
ADDED_UP = ("gpu__energy_j", "gpu__memory_peak_gb", "gpu__framework_peak_gb", "host__memory_peak_gb")
AVERAGED = ("gpu__sm_clock_mhz", "gpu__memory_clock_mhz")
HIGHEST = ("gpu__temperature_c", "gpu__power_capped")
LISTED = ("gpu__contamination",)
FEWEST_CALLS = 3
BEHIND = 0.1  # the share of a call's time by which a straggler is behind the typical rank
LEAST_MS = 0.2  # ranks do not start more exactly than this
USUALLY = 0.8  # the share of calls in which it must be behind


def straggler(samples: Iterable[dict[str, Any]], ranks: int) -> tuple[int, str] | None:
    """Return the rank that is furthest behind the others in some timing, and a warning that names it."""
    timings: dict[str, dict[int, list[float]]] = defaultdict(dict)
    for series in samples:  # a rank's own series come after the trial's, and replace them
        if series["clock"] and len(series["values"]) >= FEWEST_CALLS:
            name, rank = split_rank(series["name"])
            timings[name][rank or 0] = series["values"]
    found = []
    for name, by_rank in timings.items():
        timing = name.removesuffix(UNTIL_COLLECTIVE)
        if ranks < 2 or len(by_rank) < ranks or timing not in timings:
            continue
        call_ms = max(map(median, timings[timing].values()))
        slowest = max(by_rank, key=lambda rank: median(by_rank[rank]))
        latest_first = [by_rank[slowest][::-1], *(v[::-1] for r, v in by_rank.items() if r != slowest)]
        gaps = [own - median(others) for own, *others in zip(*latest_first, strict=False)]
        if sum(gap > max(LEAST_MS, BEHIND * call_ms) for gap in gaps) >= USUALLY * len(gaps):
            found.append((median(gaps), slowest, timing))
    if not found:
        return None
    _, rank, timing = max(found)
    return rank, f"rank {rank} is a straggler in {timing}"


class Blame(IntEnum):
    """How well an ending explains a trial's failure. The lowest does best."""

    OWN_FAULT = 0
    TIMED_OUT = 1
    BROKEN_CONNECTION = 2
    ENDED_FOR_ANOTHER = 3
    NONE = 4


@dataclass(frozen=True)
class Part:
    """One node's part in a trial with ranks."""

    meeting: Meeting
    layout: tuple[int, ...]  # the number of ranks on each node
    node: int

    def request(self, pinning: Pinning, threads: int) -> dict[str, Any]:
        """Return what the node's leader needs to know. `threads` is each rank's share of the CPUs."""
        return asdict(self) | {"cores": self.cores(pinning), "threads": threads}

    def cores(self, pinning: Pinning) -> list[list[int] | None]:
        """Return each local rank's CPUs."""
        return pinning.of_ranks(self.layout[self.node])


def layout_within(held: Resources, ranks: int) -> tuple[int, ...] | None:
    """Return where so many ranks go on hardware that is held for others, or None if GPUs are too few."""
    if ranks > max(1, sum(held.layout)):
        return None if held.gpus else (ranks,)
    layout: list[int] = []
    for room in held.layout or (1,):
        layout.append(min(room, ranks - sum(layout)))
    return tuple(filter(None, layout))


def blame(ending: Ending) -> tuple[Blame, float]:
    """Return a key by which the first real cause comes first."""
    status, error = ending.outcome(None)
    if status is Status.OK:
        kind = Blame.NONE
    elif ending.result and ending.result.get("was_ended"):
        kind = Blame.ENDED_FOR_ANOTHER
    elif ending.timed_out:
        kind = Blame.TIMED_OUT
    else:
        kind = Blame.BROKEN_CONNECTION if BROKEN_CONNECTION.search(error or "") else Blame.OWN_FAULT
    return kind, 0 if kind is Blame.NONE else ending.ended_at


def of_node(leader: Ending, part: Part, pinning: Pinning, telemetry: Telemetry, host: str) -> Ending:
    """Return the ending of a node's ranks as that of one process, from the report of their leader."""
    reports = (leader.result or {}).get("ranks")
    if not reports:
        return leader
    endings = [rank_ending(report) for report in reports]
    results = [report["result"] or {} for report in reports]
    details, samples = [], []
    for index, (report, result, cores) in enumerate(zip(reports, results, part.cores(pinning), strict=True)):
        own = {"rank": report["number"], "host": host, "pid": report["pid"], "cores": cores}
        own["trial__warnings"] = "; ".join(result.get("warnings", ())) or None
        own |= result.get("columns", {}) | telemetry.columns(index, len(reports))
        details.append({name: value for name, value in own.items() if value is not None})
        samples += [named(series, report["number"]) for series in result.get("samples", ())]
    columns = results[0].get("columns", {}) | combined([result.get("columns", {}) for result in results])
    shared = {
        "columns": columns | {DETAILS: json.dumps(details)},
        "samples": samples,
        "caches": results[0].get("caches", {}),
        "warnings": [text for result in results for text in result.get("warnings", ())],
        "versions": {name: text for result in results for name, text in result.get("versions", {}).items()},
    }
    chosen = min(endings, key=blame)
    status, error = chosen.outcome(None)
    result = (chosen.result or {}) | shared | {"status": status, "error": error and f"{chosen.name}: {error}"}
    return replace(leader, result=result | {"was_killed": chosen.killed}, ended_at=chosen.ended_at)


@dataclass
class RankEnding(Ending):
    name: str = ""


def rank_ending(report: dict[str, Any]) -> RankEnding:
    result = report["result"]
    if not report["ended_at"]:
        result = {"status": Status.CRASHED, "error": "ended, as another node failed", "was_ended": True}
    name, when = f"rank {report['number']}", report["ended_at"] or 0
    return RankEnding(report["pid"], result, report["exit"], ended_at=when, name=name)


def named(series: dict[str, Any], rank: int) -> dict[str, Any]:
    """Return a rank's series under its name in the trial. Rank 0's are the trial's own."""
    is_named = split_rank(series["name"])[1] is not None
    return series if is_named or rank == 0 else series | {"name": of_rank(series["name"], rank)}


def combined(parts: Sequence[Config]) -> Config:
    """Return the columns that several ranks or nodes make together."""
    found: Config = {}
    for name in (*ADDED_UP, *AVERAGED, *HIGHEST, *LISTED):
        values = [value for columns in parts if (value := columns.get(name)) is not None]
        if not values:
            continue
        if name in LISTED:
            found[name] = "; ".join(dict.fromkeys(values))
        elif name in HIGHEST:
            found[name] = max(values)
        else:
            found[name] = sum(values) / (len(values) if name in AVERAGED else 1)
    return found


def of_trial(nodes: Sequence[tuple[Finished, Ending]], ranks: int) -> tuple[Finished, Ending]:
    """Return the record of the whole trial from those of its nodes, of which the first has rank 0."""
    first, trials = nodes[0][0], [finished.trial for finished, _ in nodes]
    culprit, ending = min(nodes, key=lambda node: blame(node[1]))
    samples = [series for trial in trials for series in trial.samples]
    details = [one for trial in trials for one in json.loads(trial.columns.get(DETAILS, "[]"))]
    late_rank, lateness = straggler(samples, ranks) or (None, None)
    warnings = [*(text for trial in trials for text in trial.warnings), lateness, unlike_versions(nodes)]
    columns = first.trial.columns | combined([trial.columns for trial in trials])
    columns |= {RANKS: ranks, NODES: len(nodes), DETAILS: json.dumps(details), STRAGGLER: late_rank}
    if links := {text for trial in trials if (text := trial.columns.get(GPU_LINKS))}:
        columns[GPU_LINKS] = "; ".join(sorted(links))
    if cache_state := state_of_nodes(trials, first.warms_itself):
        columns[CACHE] = cache_state.value
    trial = replace(
        first.trial,
        status=culprit.trial.status,
        error=culprit.trial.error,
        metrics=first.trial.metrics if culprit is first or culprit.trial.status is Status.OK else {},
        samples=samples,
        outputs={name: output for trial in trials for name, output in trial.outputs.items()},
        columns=columns,
        warnings=list(dict.fromkeys(filter(None, warnings))),
    )
    log = b"".join(finished.log for finished, _ in nodes)
    artifacts = {name: data for finished, _ in nodes for name, data in finished.artifacts.items()}
    return replace(first, trial=trial, log=log, artifacts=artifacts), ending


def state_of_nodes(trials: Sequence[Trial], warms_itself: bool) -> CacheState | None:
    """Return how the trial stood to its nodes' caches. Only rank 0 knows whether it `warms_itself`."""
    states = [CacheState(trial.columns[CACHE]) for trial in trials if CACHE in trial.columns]
    state = max(states, key=list(CacheState).index, default=None)
    is_good = all(trial.status is Status.OK for trial in trials)
    has_changed = state not in (None, CacheState.WARM, CacheState.COLD)
    return CacheState.FILLED if warms_itself and is_good and has_changed else state


def unlike_versions(nodes: Sequence[tuple[Finished, Ending]]) -> str | None:
    first, *others = (finished.trial.versions for finished, _ in nodes)
    names = sorted(
        {name for other in others for name in first if other.get(name, first[name]) != first[name]}
    )
    return f"its nodes have different versions of {', '.join(names)}" if names else None


# A node's record and ending, and its outputs' files by name, with their folder.
PartDone = tuple[Finished, Ending, dict[str, Saved], Path | None]


class Partner(Protocol):
    """A `Runner` on another node. If that node is lost, a future raises what Ray has to say of it."""

    def refusal(self, block_request: BlockRequest, place: str) -> "Future[Refusal | None]": ...

    def load(self, block_request: BlockRequest, spec: TrialSpec) -> "Future[Exception | None]":
        """Wait for a trial's builds and imports. The result is one of `CANNOT_LOAD`, if any."""

    def hold_off_builds(self) -> "Future[None]": ...

    def run(
        self, block_request: BlockRequest, spec: TrialSpec, seed: int, part: Part, keeps_files: bool
    ) -> "Future[PartDone]": ...

    def compare(
        self, block_request: BlockRequest, spec: TrialSpec, node: int, name: str, ours: Saved, theirs: Saved
    ) -> Compared:
        """As `Comparer.compare`."""

    def delete(self, folder: Path) -> None:
        """Delete a trial's outputs, without waiting for that."""
