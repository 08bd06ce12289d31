"""The answer's first sentence."""

from collections import Counter

from orchestrator.analysis import words
from orchestrator.analysis.conclusion import GroupOutcome
from orchestrator.analysis.phrases import Phrases
from orchestrator.model.question import Objective
from orchestrator.model.serving import CAPACITY
from orchestrator.results.config_result import ConfigResult, RaceRole
from orchestrator.stats.verdict import Verdict


def headline(say: Phrases) -> str:
    """Say what won and by how much, and then what a reader must not miss about its costs."""
    standings = say.conclusion.standings
    decided = [standing for standing in standings if standing.winner]
    if not decided and any(not one.unmet for standing in standings for one in standing.screened):
        return "No winner yet: the best of the screened configs have not had their repeats"
    if not decided:
        return f"No config meets {say.constraint}" if say.constraint else "No config may win"
    if say.conclusion.overall and len(say.conclusion.workloads) != 1:
        text = among_all(say, decided[0])
    elif len(say.conclusion.workloads) == 1:
        text = in_one_workload(say, say.conclusion.workloads[0])
    else:
        text = over_workloads(say, decided)

    worse = [name for name in say.conclusion.costs if any(name in one.worse_costs for one in decided)]
    if worse:
        text += f", at a cost in {words.listed(worse)}"
    if unmeasured := say.unmeasured([standing.winner for standing in decided if standing.winner]):
        text += f"; {words.listed(unmeasured)} {'was' if len(unmeasured) == 1 else 'were'} not measured"
    return text


def among_all(say: Phrases, standing: GroupOutcome) -> str:
    winner = standing.winner
    assert winner
    across = " of all workloads" if len(say.conclusion.workloads) > 1 else ""
    goal = f"{say.goal}{across}{say.with_constraint}"
    if standing.ties and winner.role is not RaceRole.WINNER:
        count = len(standing.ties) + 1
        if all(standing.leads[tie.key].verdict is Verdict.SAME for tie in standing.ties):
            return f"{count:,} configs share the {goal}, within {say.tolerance}"
        return f"No clear winner: {count:,} configs could have the {goal}"
    if len(say.space.points) == 1:
        return f"The only config gives {say.metric} = {say.value(winner)}"
    return f"{say.config(winner)} has the {goal}, {say.value(winner)}"


def in_one_workload(say: Phrases, standing: GroupOutcome) -> str:
    winner, baseline = standing.winner, standing.baseline
    assert winner
    rivals = [*standing.ties, *standing.beaten, *standing.dropped]
    variant = next((rival for rival in rivals if rival.speedup), None) if winner is baseline else winner
    if not baseline or not variant or not variant.speedup or not is_sweeps_own(say):
        return among_all(say, standing)

    text = against_baseline(say, variant, baseline)
    if variant.verdict is Verdict.FASTER and winner.role is not RaceRole.WINNER:
        text += no_clear_lead(say, [standing], variant)
    if winner is baseline and len(rivals) > 1 and variant.verdict is Verdict.SLOWER:
        return f"{say.variant(baseline)} stays the best{say.with_constraint}: even {text}"
    if say.constraint:
        return f"With {say.constraint}, {text}"
    return text


def against_baseline(say: Phrases, variant: ConfigResult, baseline: ConfigResult) -> str:
    assert variant.speedup
    ours, theirs = say.variant(variant), say.variant(baseline)
    if variant.verdict is Verdict.SAME:
        return f"{ours} is the same as {theirs}{say.in_metric}, within {say.tolerance}"
    if variant.verdict is Verdict.UNCLEAR:
        return f"{ours} against {theirs} is unclear:{say.in_metric} it is {words.known(variant.speedup)}"
    if say.conclusion.objective == Objective(CAPACITY, maximize=True):
        return f"{ours} serves {words.times(variant.speedup)} as many requests as {theirs}"
    return f"{ours} is {words.known(variant.speedup)} than {theirs}{say.in_metric}"


def over_workloads(say: Phrases, decided: list[GroupOutcome]) -> str:
    """Name the variant that is shown to beat its baseline most often, with its losses."""
    total = len(say.conclusion.workloads)
    baselines = dict.fromkeys(say.variant(standing.baseline) for standing in decided if standing.baseline)
    baseline = next(iter(baselines)) if len(baselines) == 1 else "its baseline"
    variants = say.conclusion.variants
    lead = f"With {say.constraint}, " if say.constraint else ""
    if not say.space.is_by_baseline:
        return by_wins(say, decided)
    if not variants:
        return f"The {say.goal}{say.with_constraint} in each of {total:,} workloads; none has a speedup"

    top = max(variants, key=lambda variant: variant.verdicts[Verdict.FASTER])
    gains = [result.values["speedup"] for result in top.compared if result.verdict is Verdict.FASTER]
    if gains:
        by = f"{'up to ' if len(gains) > 1 else ''}{words.change(max(gains))}"
        text = f"{lead}{top.label} is {by} than {baseline}{say.in_metric}"
        text += f", in {len(gains):,} of {total:,} workloads"
        if losses := top.verdicts[Verdict.SLOWER]:
            text += f", but slower in {losses:,}"
        largest = next(result for result in top.compared if result.values["speedup"] == max(gains))
        return text + no_clear_lead(say, decided, largest)

    verdicts = {result.verdict for variant in variants for result in variant.compared}
    if verdicts == {Verdict.SLOWER}:
        text = f"every variant is slower than {baseline}{say.in_metric}, in each of {total:,} workloads"
    elif verdicts == {Verdict.SAME}:
        text = f"no variant differs from {baseline} by more than {say.tolerance}{say.in_metric}"
    else:
        text = f"no variant is shown to beat {baseline}{say.in_metric}, in any of {total:,} workloads"
    return lead + text if lead else text[0].upper() + text[1:]


def by_wins(say: Phrases, decided: list[GroupOutcome]) -> str:
    """Where workloads have no baseline of their own, name the variant that wins most of them outright."""
    total = words.plural(len(say.conclusion.workloads), "workload" if say.space.each else "case")
    goal = f"{say.goal}{say.with_constraint}"
    if not say.space.variant:
        return f"The only config gives {say.metric} in {len(decided):,} of {total}"
    wins = Counter(say.variant(one.outright_winner) for one in decided if one.outright_winner)
    if not wins:
        return f"No clear winner: no config is shown to have the {goal} in any of {total}"
    most = max(wins.values())
    names = [name for name, count in wins.items() if count == most]
    verb = "has" if len(names) == 1 else "each have"
    return f"{words.and_more(names, joint=' and ')} {verb} the {goal} in {most:,} of {total}"


def no_clear_lead(say: Phrases, standings: list[GroupOutcome], result: ConfigResult) -> str:
    """Return the words that keep a variant from being crowned over those that it is tied with."""
    for standing in standings:
        level = [one for one in (standing.winner, *standing.ties) if one and one is not standing.baseline]
        if result in level and len(level) > 1:
            others = [say.variant(one) for one in level if one is not result]
            named = words.listed(others) if len(others) <= 2 else f"{len(others):,} others"
            return f", with no clear lead over {named}"
    return ""


def is_sweeps_own(say: Phrases) -> bool:
    """Return whether the question is about the metric that the rows' speedups are of."""
    return say.conclusion.objective == say.space.plan.question.objective
