"""The one wording of a conclusion. The terminal, Markdown and the report only lay it out."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.analysis import effects, search, words
from orchestrator.analysis.bisection import BisectionWords
from orchestrator.analysis.conclusion import Conclusion, GroupOutcome
from orchestrator.analysis.headline import headline, is_sweeps_own
from orchestrator.analysis.phrases import Phrases
from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.words import and_more, number, plural
from orchestrator.model.plan import FIRST_REPEATS, VerdictRule
from orchestrator.model.revisions import Revision
from orchestrator.model.status import Status
from orchestrator.results.config_result import ConfigResult, RaceRole
from orchestrator.results.race import FRESH_REPEATS

MOST_RANGES = 3
MOST_DISQUALIFIED = 2


class ListedWinner(NamedTuple):
    """One winner in a list of them."""

    name: str
    text: str
    costs: str  # may be empty


@dataclass(frozen=True)
class Wording:
    headline: str
    parts: dict[str, list[str]] = field(default_factory=dict)  # sentences, by the question that they answer
    lists: dict[str, list[ListedWinner]] = field(default_factory=dict)  # by title

    def __str__(self) -> str:
        lines = [f"{self.headline}.", *map(" ".join, self.parts.values())]
        for title, winners in self.lists.items():
            lines += [f"{title}:", *(f"  {one.name}: {one.text}. {one.costs}".rstrip() for one in winners)]
        return "\n".join(lines)


def describe(conclusion: Conclusion, run_data: RunData) -> Wording:
    if (
        run_data.plan.bisection
        and conclusion.objective == run_data.plan.question.objective
        and not conclusion.problem
    ):
        bisection = BisectionWords(run_data)
        return Wording(bisection.headline(), without_empty(bisection.parts()))
    if conclusion.problem:
        return Wording(f"No winner is named: {conclusion.problem}")
    if not conclusion.standings:
        return without_ranking(run_data)
    say = Phrases(conclusion, run_data.space)
    if run_data.plan.question.largest and is_sweeps_own(say):
        return largest(say, bool(run_data.server_urls))
    parts = {
        "What won": list(winner(say)),
        "What it costs": list(costs(say)),
        "Disqualified": list(disqualified(say)),
        "Where it loses": list(losses(say)),
        "The search": list(search.sentences(run_data, conclusion)),
        "How sure": list(certainty(say, bool(run_data.server_urls))),
    }
    lists = {"Revisions": [revision_entry(value, one) for value, one in run_data.plan.revisions.items()]}
    if len(conclusion.workloads) > 1:
        shown = [one for one in conclusion.workloads if one.winner or not conclusion.where]
        title = f"The {say.goal}{say.with_constraint} in each workload"
        lists[title] = [entry(say, standing, say.workload_line(standing)) for standing in shown]
    if conclusion.operating_points:
        title = f"Each variant's {say.goal}{say.with_constraint}"
        lists[title] = [entry(say, one, operating_point(say, one)) for one in conclusion.operating_points]
    return Wording(headline(say), without_empty(parts), without_empty(lists))


def largest(say: Phrases, shares_a_server: bool) -> Wording:
    standings, axis = say.conclusion.workloads, say.space.plan.question.largest
    what = f"The largest {axis} that runs{say.with_constraint}"
    parts = {"What it costs": list(costs(say)), "How sure": list(certainty(say, shares_a_server))}
    if len(standings) == 1:
        return Wording(f"{what}: {boundary(say, standings[0])}", without_empty(parts))
    found = sorted(one.config[str(axis)] for one in say.conclusion.winners)
    text = "not found" if not found else " to ".join(map(str, dict.fromkeys([found[0], found[-1]])))
    lists = {what: [entry(say, one, boundary(say, one)) for one in standings]}
    return Wording(
        f"{what}: {text}, in {len(found):,} of {len(standings):,} workloads", without_empty(parts), lists
    )


def boundary(say: Phrases, standing: GroupOutcome) -> str:
    """Return the largest value with its figure, and why the next one is too large."""
    axis, winner = str(say.space.plan.question.largest), standing.winner
    if not winner and any(not one.unmet for one in standing.screened):
        return "not confirmed yet"
    reasons = {one.result: one.reason for one in standing.disqualified}
    reasons |= {
        one: "it runs out of memory" if one.status.lacks_memory else f"its status is {one.status}"
        for one in (*reasons, *standing.failed)
        if one.status is not Status.OK
    }
    others = [a for a in say.space.plan.varying if a != axis]
    beyond = [
        one
        for one in reasons
        if one.status is not Status.UNSUPPORTED
        and (
            not winner
            or (
                one.config[axis] > winner.config[axis]
                and all(one.config[a] == winner.config[a] for a in others)
            )
        )
    ]
    first = min(beyond, key=lambda one: one.config[axis], default=None)
    why = f"at {first.config[axis]}, {reasons[first]}" if first else "the grid has no larger one"
    if not winner:
        return f"there is none; {why}" if first else "there is none"
    choices = say.space.by_id[winner.key].label([a for a in others if a not in standing.scope])
    figure = "" if say.metric == axis else f", where {say.metric} is {say.value_with_interval(winner)}"
    return f"{winner.config[axis]}{f' with {choices}' if choices else ''}{figure}; {why}"


def entry(say: Phrases, standing: GroupOutcome, text: str) -> ListedWinner:
    return ListedWinner(
        say.scope(standing), text, say.costs(standing.winner, standing.baseline) if standing.winner else ""
    )


def revision_entry(value: str, revision: Revision) -> ListedWinner:
    return ListedWinner(f"{value} ({revision.name})" if revision.name else value, revision.subject, "")


def without_empty(sections: dict[str, list]) -> dict[str, list]:
    return {title: lines for title, lines in sections.items() if lines}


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


def the_standing(conclusion: Conclusion) -> GroupOutcome | None:
    """Return the one standing that the answer is about, unless it is about several workloads."""
    if len(conclusion.workloads) == 1:
        return conclusion.workloads[0]
    return conclusion.overall


def winner(say: Phrases) -> Iterator[str]:
    standing = the_standing(say.conclusion)
    if not standing:
        yield from winners_of_workloads(say)
        return
    best = standing.winner
    if not best:
        return
    lead = "The best measured is" if standing.ties and best.role is not RaceRole.WINNER else "The winner is"
    text = f"{lead} {say.config(best)}, at {say.value_with_interval(best)}"
    speedup = standing.speedups.get(best.key) or (best.speedup if is_sweeps_own(say) else None)
    if speedup and speedup.low and speedup.high and not speedup.verdict.is_tie:
        text += f": {words.span(speedup.low, speedup.high)} than its baseline"
    yield f"{text}."
    if standing.ties:
        yield f"Tied with it: {and_more([say.tie(standing, tie, say.config(tie)) for tie in standing.ties])}."
    # The headline has named the closest rival of a baseline that won.
    others = [result for result in standing.beaten if result is not standing.baseline]
    if others and best is not standing.baseline and best.role is not RaceRole.WINNER:
        yield f"Next, {say.rival(standing, others[0], say.config(others[0]))}."
    if standing.dropped:
        margin = f"{50 * say.conclusion.policy.tolerance:g}%"
        count = plural(len(standing.dropped), "config")
        yield f"The race dropped {count} once shown unable to beat the leader by {margin}."


def winners_of_workloads(say: Phrases) -> Iterator[str]:
    standings = say.conclusion.workloads
    wins = Counter(say.variant(one.outright_winner) for one in standings if one.outright_winner)
    counts = [f"{name} wins {count:,}" for name, count in wins.most_common()]
    tallies = [and_more(counts)] if counts else []
    if tied := sum(bool(one.ties) for one in standings):
        tallies.append(f"{tied:,} {'has' if tied == 1 else 'have'} a tie at the top")
    if unopposed := sum(one.is_unopposed for one in standings):
        tallies.append(f"{unopposed:,} {'has' if unopposed == 1 else 'have'} only one config to rank")
    if empty := sum(not one.winner for one in standings):
        tallies.append(f"{empty:,} {'has' if empty == 1 else 'have'} no winner")
    yield f"Of {len(standings):,} workloads, each ranked on its own: {'; '.join(tallies)}."


def operating_point(say: Phrases, standing: GroupOutcome) -> str:
    if not standing.winner:
        return "no config meets it"
    return say.value(standing.winner) + say.at(standing.winner)


def costs(say: Phrases) -> Iterator[str]:
    """State the winner's costs, and which config would be cheaper."""
    standing = the_standing(say.conclusion) or largest_gain(say.conclusion)
    if not standing or not standing.winner:
        return
    best = standing.winner
    baseline = say.space.by_id.get(best.workload)
    if text := say.costs(best, baseline.result if baseline else None):
        yield f"Costs of {say.config(best)}: {text}."
    for name, cheaper in standing.cheapest.items():
        if cheaper is not standing.baseline and cheaper.key in standing.leads:
            price = say.rival(standing, cheaper, "it")
            yield f"For {name}, {say.config(cheaper)} is better, at {say.value(cheaper, name)}; {price}."


def largest_gain(conclusion: Conclusion) -> GroupOutcome | None:
    """Return the workload whose winner gains most over its baseline."""
    decided = [standing for standing in conclusion.workloads if standing.winner]
    return max(decided, key=lambda one: (one.winner and one.winner.number("speedup")) or 0, default=None)


def disqualified(say: Phrases) -> Iterator[str]:
    found = [one for standing in say.conclusion.standings for one in standing.disqualified]
    ahead = [one for one in found if one.would_have_won][:MOST_DISQUALIFIED]
    for one in ahead:
        yield f"{say.config(one.result)} would have won, at {say.value(one.result)}, but {one.reason}."
    others = [f"{say.config(one.result)} ({one.reason})" for one in found if one not in ahead]
    if others:
        opening, most = ("Also left out", 1) if ahead else ("Left out", MOST_DISQUALIFIED)
        yield f"{opening}: {and_more(others, most)}."


def losses(say: Phrases) -> Iterator[str]:
    conclusion = say.conclusion
    if conclusion.sizes and conclusion.overall and conclusion.overall.winner:
        yield from losses_by_size(say, conclusion.overall.winner)
    if not is_sweeps_own(say):
        return
    slower = effects.slower(result for variant in conclusion.variants for result in variant.compared)
    if len(slower) > 1 or (slower and len(conclusion.workloads) > 1):
        worst = slower[0]
        size = words.change(worst.values["speedup"])
        count = f"{plural(len(slower), 'config')} {'is' if len(slower) == 1 else 'are'}"
        yield f"{count} slower than the baseline; the worst is {say.config(worst)}, {size}."
    failed: list[ConfigResult] = []
    for standing in conclusion.workloads:
        if standing.baseline and standing.baseline.status is Status.OK:
            failed += standing.failed
    if failed:
        names = [f"{say.config(result)} ({result.status})" for result in dict.fromkeys(failed)]
        yield f"No result where the baseline has one: {and_more(names, 2)}."


def losses_by_size(say: Phrases, best: ConfigResult) -> Iterator[str]:
    """Say at which sizes the overall winner's choices are beaten, or have no result."""
    space = say.space
    choices = [axis for axis in space.plan.varying if axis not in space.numeric]
    chosen = space.by_id[best.key]

    def has_those_choices(result: ConfigResult) -> bool:
        return space.by_id[result.key].key(choices) == chosen.key(choices)

    lost, failed = [], []
    for standing in say.conclusion.sizes:
        for own in filter(has_those_choices, standing.beaten):
            assert standing.winner
            values = f"{say.value(standing.winner)} against {say.value(own)}"
            lost.append(
                f"{space.by_id[standing.winner.key].label(choices)} at {say.scope(standing)} ({values})"
            )
        failed += [
            f"{say.scope(standing)} ({own.status})" for own in filter(has_those_choices, standing.failed)
        ]
    if lost:
        yield f"{chosen.label(choices)} loses to {and_more(lost, 2)}."
    if failed:
        yield f"{chosen.label(choices)} has no result at {and_more(failed, 2)}."


def certainty(say: Phrases, shares_a_server: bool) -> Iterator[str]:
    conclusion = say.conclusion
    done = [point.result for point in say.space.points if point.status is Status.OK]
    if not (done := [result for result in done if not result.is_screened]):
        return
    pending = [say.config(point.result) for point in say.space.points if point.status is Status.PENDING]
    if pending:
        yield f"Not finished, and so not ranked: {and_more(pending, 2)}."
    each = "Each finished config" if pending else "Each config"
    if any(point.result.is_screened for point in say.space.points):
        each = "Each winner" if say.space.plan.question.largest else "Each finalist"
    compared = [result for variant in conclusion.variants for result in variant.compared]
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
    if len(compared) > 1 and is_sweeps_own(say):
        is_strict = conclusion.policy.rule is not VerdictRule.FDR
        promise = "a 5% chance at most that any is false" if is_strict else "at most 5% expected to be false"
        yield f"Verdicts against the baseline: {effects.tally(compared)}, with {promise}."
    needed = sorted(result.repeats_needed for result in compared if result.repeats_needed)
    if needed and is_sweeps_own(say) and not conclusion.policy.race:
        middle = needed[len(needed) // 2]
        settled = sum(count <= middle for count in needed)
        which = "it" if len(compared) == 1 else f"{settled} of the unclear ones"
        yield f"About {middle} repeats could settle {which}."
