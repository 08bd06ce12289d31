"""The one wording of a conclusion. The terminal, Markdown and the report only lay it out."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.analysis import largest, search
from orchestrator.analysis.bisection import BisectionWords
from orchestrator.analysis.conclusion import Conclusion
from orchestrator.analysis.lead import Choice, Finding, choice_in, choices, lead, level_with
from orchestrator.analysis.phrases import Phrases
from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.words import and_more, listed, number, plural
from orchestrator.model.plan import FIRST_REPEATS, VerdictRule
from orchestrator.model.status import Status
from orchestrator.results.config_result import ConfigResult, RaceRole
from orchestrator.results.race import FRESH_REPEATS
from orchestrator.stats.verdict import Verdict

MOST_RANGES = 3
MOST_NAMED = 2  # of the configs that would have won


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Wording:
    headline: str
    parts: dict[str, list[str]] = field(default_factory=dict)  # sentences, by the question that they answer
    tables: list[Table] = field(default_factory=list)  # they stand between the two

    def __str__(self) -> str:
        rows = [" | ".join(row) for table in self.tables for row in (table.header, *table.rows)]
        return "\n".join([f"{self.headline}.", *rows, *map(" ".join, self.parts.values())])


def describe(conclusion: Conclusion, run_data: RunData) -> Wording:
    plan = run_data.plan
    if plan.bisection and conclusion.objective == plan.question.objective and not conclusion.problem:
        bisection = BisectionWords(run_data)
        return Wording(bisection.headline(), without_empty(bisection.parts()))
    if conclusion.problem:
        return Wording(f"No winner is named: {conclusion.problem}")
    if not conclusion.standings:
        return without_ranking(run_data)
    say = Phrases(conclusion, run_data.space)
    sure = {"How sure": list(certainty(say, bool(run_data.server_urls)))}
    if plan.question.largest and say.is_sweeps_own:
        rows = [[say.scope(one), largest.boundary(say, one)] for one in conclusion.workloads]
        tables = [Table(["workload", plan.question.largest], rows)] * (len(rows) > 1)
        return Wording(largest.lead(say), without_empty(sure), tables)
    parts = {
        "Where it loses": list(losses_by_size(say)),
        "Ruled out": list(ruled_out(say)),
        "Not measured": list(not_measured(say)),
        "The search": list(search.sentences(run_data, conclusion)),
    }
    return Wording(lead(say), without_empty(parts | sure), list(tables_of(say)))


def without_empty(parts: dict[str, list[str]]) -> dict[str, list[str]]:
    return {title: sentences for title, sentences in parts.items() if sentences}


def tables_of(say: Phrases) -> Iterator[Table]:
    conclusion = say.conclusion
    shown = [choice_in(one) for one in conclusion.workloads if one.winner or not conclusion.where]
    if len(conclusion.workloads) > 1 and shown:
        header = ["workload", "use", say.objective.name, "against the baseline", "rivals"]
        columns = [
            one for one in zip(header, *(row_of(say, one) for one in shown), strict=True) if any(one[1:])
        ]
        header, *rows = map(list, zip(*columns, strict=True))
        yield Table(header, rows)
    if points := conclusion.operating_points:
        rows = [
            [say.scope(one), say.value(one.winner) + say.at(one.winner) if one.winner else "none qualifies"]
            for one in points
        ]
        yield Table(["variant", f"its {say.goal} that qualifies"], rows)
    if revisions := say.space.plan.revisions:
        rows = [[f"{key} ({one.name})" if one.name else key, one.subject] for key, one in revisions.items()]
        yield Table(["revision", "subject"], rows)


def row_of(say: Phrases, choice: Choice) -> list[str]:
    standing, config = choice.standing, choice.config
    if not config:
        if waiting := [one for one in standing.screened if not one.unmet]:
            sign = -1 if say.conclusion.objective and say.conclusion.objective.maximize else 1
            best = min(waiting, key=lambda one: sign * (one.number(say.metric) or 0))
            return [say.scope(standing), f"not confirmed; try {say.variant(best)}", "", "", ""]
        return [say.scope(standing), "none qualifies" if standing.disqualified else "no result", "", "", ""]
    against = say.objective.known(choice.gain).removeprefix("is ") if choice.gain else ""
    if choice.finding is Finding.KEEP:
        against = "it is the baseline"
    elif standing.baseline and standing.baseline.status.lacks_memory:
        against = "the baseline does not fit in memory"
    name = say.in_workload(config)
    cheaper = [
        f"for {say.cost(cost).name}: {say.variant(one)}"
        for cost, one in standing.bargains.items()
        if choice.finding is not Finding.GAIN and one is not config
    ]
    level = level_with(say, choice)
    if choice.finding is Finding.KEEP and not level and (rival := choice.rival):
        level = f"{say.variant(rival)} {say.objective.known(standing.speedups[rival.key])}"
    rivals = "; ".join(filter(None, [level, *cheaper[:1]]))
    return [say.scope(standing), name, say.value(config), against, rivals]


def without_ranking(run_data: RunData) -> Wording:
    """Say why nothing won. If the sweep names no metric to rank by, give the ranges of a few."""
    done = [result for result in run_data.results if result.status is Status.OK]
    if not done:
        is_waiting = any(result.status is Status.PENDING for result in run_data.results)
        if is_waiting and (tuning := run_data.plan.tuning):
            longer = {"The search": ["The same command with a larger --tune goes on."]}
            return Wording(f"No config has given a result within {tuning.seconds:g} s", longer)
        return Wording("No config has finished yet" if is_waiting else "No config gave a result")
    ranges = []
    for metric in run_data.leading_metrics[:MOST_RANGES]:
        measured = [result for result in done if result.number(metric) is not None]
        measured.sort(key=lambda result: result.values[metric])
        if not measured:
            continue
        low, high = (number(result.values[metric]) for result in (measured[0], measured[-1]))
        first, last = (run_data.plan.label(result.config) for result in (measured[0], measured[-1]))
        varies = f"runs from {low} ({first}) to {high} ({last})"
        ranges.append(f"{metric} is {low}." if low == high else f"{metric} {varies}.")
    why = ["The sweep names no metric to minimize or maximize. Give it minimize= or maximize= for a ranking."]
    parts = {"What was measured": ranges, "Why nothing won": why}
    return Wording(f"{plural(len(done), 'config')} measured, none ranked", without_empty(parts))


def ruled_out(say: Phrases) -> Iterator[str]:
    """Name the best configs that would have won, and count all that may not."""
    standings = say.conclusion.standings
    found = {one.result: one for standing in standings for one in standing.disqualified}
    failed = list(dict.fromkeys(result for standing in standings for result in standing.failed))
    named = [one for one in found.values() if one.would_have_won][:MOST_NAMED] or [*found.values()][:1]
    for result, reason in ((one.result, one.reason) for one in named):
        if found[result].would_have_won:
            yield f"{say.config(result)} would have won, at {say.value(result)}, but {reason}."
        else:
            yield f"{say.config(result)} is ruled out, as {reason}."
    if rest := len(found) - len(named):
        yield f"{rest:,} more {'is' if rest == 1 else 'are'} ruled out."
    if say.constraint and not found:
        yield f"A winner must meet {say.constraint}."
    if failed:
        yield f"No result: {and_more([f'{say.config(result)} ({result.status})' for result in failed], 2)}."


def not_measured(say: Phrases) -> Iterator[str]:
    results = [point.result for point in say.space.points]
    if pending := [say.config(result) for result in results if result.status is Status.PENDING]:
        yield f"Not finished, and so not ranked: {and_more(pending, 2)}."
    chosen = [one.config for one in choices(say) if one.config]
    # A metric with no direction is only stated, and may not apply to all.
    missing = [
        say.cost(name).name
        for name, better in say.conclusion.costs.items()
        if all(result.values.get(name) is None for result in results)
        or (better and any(result.values.get(name) is None for result in chosen))
    ]
    if missing:
        yield f"{listed(missing)} {'was' if len(missing) == 1 else 'were'} not measured."


def losses_by_size(say: Phrases) -> Iterator[str]:
    """Say at which sizes the overall winner's choices are beaten, or have no result."""
    space, overall = say.space, say.conclusion.overall
    if not say.conclusion.sizes or not overall or not (best := overall.winner):
        return
    knobs = [axis for axis in space.plan.varying if axis not in space.numeric]
    chosen = space.by_id[best.key]

    def has_those_choices(result: ConfigResult) -> bool:
        return space.by_id[result.key].key(knobs) == chosen.key(knobs)

    lost, failed = [], []
    for standing in say.conclusion.sizes:
        for own in filter(has_those_choices, standing.beaten):
            assert standing.winner
            values = f"{say.value(standing.winner)} against {say.value(own)}"
            lost.append(f"{say.label(standing.winner, knobs)} at {say.scope(standing)} ({values})")
        failed += [
            f"{say.scope(standing)} ({own.status})" for own in filter(has_those_choices, standing.failed)
        ]
    if lost:
        yield f"{say.label(best, knobs)} loses to {and_more(lost, 2)}."
    if failed:
        yield f"{say.label(best, knobs)} has no result at {and_more(failed, 2)}."


def certainty(say: Phrases, shares_a_server: bool) -> Iterator[str]:
    conclusion, results = say.conclusion, [point.result for point in say.space.points]
    if not (done := [one for one in results if one.status is Status.OK and not one.is_screened]):
        return
    first, *others = choices(say)
    if not others and first.config and (level := level_with(say, first)) and len(done) > 2:
        name = say.variant if first.standing in conclusion.workloads else say.config
        yield f"{name(first.config)} is {level}."
    each = "Each finished config" if any(one.status is Status.PENDING for one in results) else "Each config"
    if any(one.is_screened for one in results):
        each = "Each winner" if say.space.plan.question.largest else "Each finalist"
    fewest, most = min(result.repeats for result in done), max(result.repeats for result in done)
    if most == 1:
        yield f"{each} ran once, which shows no noise; run at least 3 repeats."
        return
    count = fewest if fewest == most else f"{fewest} to {most}"
    yield (
        f"{each} ran {count} times, against a server that was not restarted."
        if shares_a_server
        else f"{each} ran in {count} fresh processes."
    )
    winners = [result for result in done if result.role is RaceRole.WINNER]
    if winners and len(done) > 1 and all(one.repeats >= FIRST_REPEATS + FRESH_REPEATS for one in winners):
        bound = "at least " if say.space.plan.benchmarks > 1 else ""  # another case's race may go on
        yield f"A winner's figures are from {bound}{FRESH_REPEATS} more repeats, made after the race."
    compared = [one for one in results if one.verdict and say.is_sweeps_own]
    if len(compared) > 1:
        counts = Counter(one.verdict for one in compared)
        tally = ", ".join(f"{counts[one]:,} {say.objective.verdict(one)}" for one in Verdict if counts[one])
        is_strict = conclusion.policy.rule is not VerdictRule.FDR
        promise = "a 5% chance at most that any is false" if is_strict else "at most 5% expected to be false"
        yield f"Verdicts against the baseline: {tally}, with {promise}."
    needed = sorted(one.repeats_needed for one in done if one.repeats_needed and say.is_sweeps_own)
    if needed and not conclusion.policy.race:
        middle = needed[len(needed) // 2]
        settled = sum(count <= middle for count in needed)
        which = "it" if len(compared) == 1 else f"{settled} of the unclear ones"
        yield f"About {middle} repeats could settle {which}."
