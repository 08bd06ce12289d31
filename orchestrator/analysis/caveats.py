"""What a reader must know before quoting a run's numbers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from orchestrator.analysis.changes import extent
from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.space import Point
from orchestrator.analysis.words import MOST_NAMED, and_more, plural
from orchestrator.model.columns import BUSY_CORES, Row
from orchestrator.model.compile_caches import CACHE, CacheState
from orchestrator.model.config import grouped
from orchestrator.model.status import Status
from orchestrator.results.config_result import NoteCode
from orchestrator.stats.drift import find_drift
from orchestrator.store.trials import WARNINGS, warnings_in

MOST_OF_A_KIND = 3
MOST_WARNINGS = 10
ROOM_FOR_NAMES = 120  # letters


@dataclass(frozen=True)
class Caveat:
    text: str
    configs: Sequence[str] = ()  # the names of those that it is about
    may_change_winner: bool = True

    def __str__(self) -> str:
        return f"{self.text} Affected: {and_more(self.configs, self._named)}." if self.configs else self.text

    @property
    def _named(self) -> int:
        """How many configs its sentence has room for."""
        lengths = accumulate(map(len, self.configs[:MOST_NAMED]))
        return max(1, sum(length <= ROOM_FOR_NAMES for length in lengths))

    @property
    def is_abridged(self) -> bool:
        return len(self.configs) > self._named


def caveats(run_data: RunData) -> tuple[list[str], list[str]]:
    """Return those that could change the winner, which are part of the answer, and then the others."""
    found = grouped(all_caveats(run_data), lambda one: one.may_change_winner)
    return list(map(str, found.get(True, ()))), list(map(str, found.get(False, ())))


def all_caveats(run_data: RunData) -> list[Caveat]:
    return [
        *about_outputs(run_data),
        *map(Caveat, about_the_draw(run_data)),
        *map(Caveat, about_the_environment(run_data)),
        *map(Caveat, about_the_server(run_data)),
        *about_caches(run_data),
        *about_trials(run_data),
        *about_configs(run_data),
        *map(Caveat, about_drift(run_data)),
    ]


def commonest(notes: Iterable[tuple[str, str | None]], most: int) -> list[tuple[str, list[str]]]:
    """Take pairs of a config's id and a text, and return the commonest texts, each with its ids."""
    by_text = grouped(((key, text) for key, text in notes if text), lambda note: note[1])
    found = [(text, [key for key, _ in own]) for text, own in by_text.items()]
    return sorted(found, key=lambda item: -len(item[1]))[:most]


def named(run_data: RunData, keys: Iterable[str]) -> list[str]:
    """Return the names of these configs, in the grid's order. A sweep's only config needs none."""
    plan, wanted = run_data.plan, set(keys)
    return [plan.label(config) for key, config in plan.configs.items() if key in wanted and plan.varying]


def about_outputs(run_data: RunData) -> Iterator[Caveat]:
    for is_partial, how in ((False, "was not checked"), (True, "was checked only in part")):
        results = (r for r in run_data.results if bool(r.values.get("output__checked")) == is_partial)
        reasons = ((r.key, r.notes.get(NoteCode.OUTPUT_UNCHECKED)) for r in results)
        for reason, keys in commonest(reasons, MOST_WARNINGS):
            text = f"The output of {plural(len(keys), 'config')} {how}, and may be wrong: {reason}."
            yield Caveat(text, named(run_data, keys))


def about_the_draw(run_data: RunData) -> Iterator[str]:
    plan = run_data.plan
    if plan.draw and len(plan.configs) < plan.draw.size and not plan.is_search:
        part = f"{plural(len(plan.configs), 'config')} of a grid of {plan.draw.size:,}"
        yield f"This is a random sample: {part}. One that was not run may be better."
    if plan.is_search and not plan.policy.race:
        yield "The search's best config was partly lucky, and was not measured again."


def about_the_environment(run_data: RunData) -> Iterator[str]:
    for name in ("gpu__name", "trial__device"):
        values = run_data.environment.get(name, ())
        if len(values) > 1:
            yield f"Trials ran on different hardware: {', '.join(sorted(values))}."
    if mixed := run_data.mixed_libraries():
        yield f"Some estimates pool trials that differ in: {', '.join(mixed)}."
    if changes := run_data.plan.mixed:
        yield f"Old and new trials were mixed, though this had changed: {and_more(changes)}."
    elif len(run_data.environment.get("trial__code", ())) > 1:
        yield "Trials ran different versions of the task's code; see trial__code in trials.parquet."


def about_the_server(run_data: RunData) -> Iterator[str]:
    if urls := run_data.server_urls:
        yield (
            f"The repeats shared one server process{', at each of' if len(urls) > 1 else ' at'} "
            f"{and_more(urls)}. The intervals leave out how its starts differ, and raysweep saw neither its "
            "hardware nor its other users."
        )


def about_caches(run_data: RunData) -> Iterator[Caveat]:
    table, span = run_data.tables.trials, ["trial__host", "trial__started", "trial__ended"]
    states = set(table[CACHE].to_pylist()) - {None} if CACHE in table.column_names else set()
    if not states:
        return
    if CacheState.COLD in states:
        if len(states) == 1:  # a mix has its own caveat
            yield Caveat("The figures are cold: every trial started with empty compiler caches.", (), False)
        return
    yield Caveat(
        "The figures are warm: they leave out filling a compiler cache. --cold includes it.", (), False
    )
    warm_ups = [row for row in table.select([CACHE, *span]).to_pylist() if row[CACHE] == CacheState.WARM_UP]

    def has_written(trial: Row) -> bool:
        """A change beside another config's warm-up was probably that one's."""
        host, began, ended = (trial[name] for name in span)
        return trial[CACHE] == CacheState.CHANGED and not any(
            one["trial__host"] == host and one["trial__started"] < ended and began < one["trial__ended"]
            for one in warm_ups
        )

    if keys := {trial["config__id"] for trial in run_data.counted(CACHE, *span) if has_written(trial)}:
        text = f"A compiler cache still changed after the warm-up of {plural(len(keys), 'config')}"
        yield Caveat(f"{text}, whose figures may include compiling.", named(run_data, keys))


def about_trials(run_data: RunData) -> Iterator[Caveat]:
    trials = run_data.counted("gpu__contamination", "trial__warnings", WARNINGS)
    if disturbed := [trial["config__id"] for trial in trials if trial["gpu__contamination"]]:
        text = f"{plural(len(disturbed), 'trial')} counted although the GPU was shared or throttled."
        yield Caveat(text, named(run_data, disturbed))
    warnings = ((trial["config__id"], warning) for trial in trials for warning in warnings_in(trial))
    for warning, keys in commonest(warnings, MOST_WARNINGS):
        yield Caveat(
            f"{plural(len(keys), 'trial')} warned: {warning}.", named(run_data, keys), warning == BUSY_CORES
        )


def about_configs(run_data: RunData) -> Iterator[Caveat]:
    def why_no_speedup(point: Point) -> str | None:
        why, baseline = point.result.notes.get(NoteCode.NO_SPEEDUP), run_data.space.baseline(point)
        if why and baseline and baseline.status.lacks_memory:
            return "the baseline does not fit in memory"
        if why and baseline and baseline.status.is_failure:  # its own message is shown with the failures
            return f"the baseline is {baseline.status}"
        return why

    good = {point.result.key: point for point in run_data.space.points if point.status is Status.OK}
    notes = {
        "No speedup for": [(key, why_no_speedup(point)) for key, point in good.items()],
        "Speedup of": [(key, point.result.notes.get(NoteCode.SPEEDUP_CAVEAT)) for key, point in good.items()],
        "Stopped early,": [(key, point.result.error) for key, point in good.items()],
    }
    for opening, texts in notes.items():
        for text, keys in commonest(texts, MOST_OF_A_KIND):
            yield Caveat(
                f"{opening} {plural(len(keys), 'config')}: {text}.",
                named(run_data, keys),
                opening == "Speedup of",
            )


def about_drift(run_data: RunData) -> Iterator[str]:
    plan = run_data.plan
    if not plan.question.objective or not plan.pairs:
        return
    drift = find_drift(plan, run_data.repeats.values(plan.question.objective.metric))
    if drift.trends:
        names = [
            f"{plan.label(plan.configs[key])} (by {extent(moved)})" for key, moved in drift.trends.items()
        ]
        yield f"Do not trust a speedup that drifted steadily over its repeats: {and_more(names)}."
    elif drift.is_widespread:
        yield "Configs drift apart from their baselines over time, so verdicts are less sure than they look."
