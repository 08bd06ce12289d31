"""The answer's first sentences: what to use in each workload, and the main saving or cost."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from statistics import fmean
from typing import NamedTuple

from orchestrator.analysis import words
from orchestrator.analysis.changes import distance
from orchestrator.analysis.conclusion import GroupOutcome
from orchestrator.analysis.phrases import Phrases
from orchestrator.model.config import grouped
from orchestrator.results.config_result import ConfigResult, RaceRole
from orchestrator.stats.verdict import Speedup, Verdict

MOST_SENTENCES = 3  # about workloads
MOST_SCOPES = 2  # that one sentence names
LONG_NAME = 25  # letters
FAR_AHEAD = 1.2  # a speedup that is worth stating even where it is `unclear`


class Finding(Enum):
    GAIN = auto()  # a variant is shown to beat the baseline
    KEEP = auto()  # the baseline may win, and none is shown to beat it
    BEST = auto()  # there is no baseline that may win, and one config leads
    OPEN = auto()  # the same, and no config is shown to lead
    ALONE = auto()  # only one config was tried
    NONE = auto()  # no config may win


class Choice(NamedTuple):
    """What to use in one workload."""

    standing: GroupOutcome
    finding: Finding
    config: ConfigResult | None = None
    gain: Speedup | None = None  # over the baseline

    @property
    def rival(self) -> ConfigResult | None:
        """The best variant that may win, if the baseline may too."""
        return next(iter(variants_in(self.standing)), None)

    @property
    def is_far_behind(self) -> bool:
        """Whether the baseline is kept though a variant measured much better."""
        if self.finding is not Finding.KEEP or not (rival := self.rival):
            return False
        return (self.standing.speedups[rival.key].ratio or 0) >= FAR_AHEAD

    @property
    def level(self) -> list[ConfigResult]:
        """The configs that the chosen one is not shown to beat."""
        found = [self.standing.winner, *self.standing.ties]
        return [one for one in found if one and one is not self.config]


def variants_in(standing: GroupOutcome) -> list[ConfigResult]:
    """Return the configs that have a speedup over the baseline, the best first."""
    ranked = (standing.winner, *standing.ties, *standing.beaten, *standing.dropped)
    return [one for one in ranked if one and one.key in standing.speedups]


def choice_in(standing: GroupOutcome) -> Choice:
    winner, baseline = standing.winner, standing.baseline
    if not winner:
        return Choice(standing, Finding.NONE)
    for one in variants_in(standing):
        if (gain := standing.speedups[one.key]).verdict is Verdict.FASTER:
            return Choice(standing, Finding.GAIN, one, gain)
    if standing.is_unopposed:
        return Choice(standing, Finding.ALONE, winner)
    if standing.speedups or winner is baseline:
        return Choice(standing, Finding.KEEP, baseline)
    is_open = standing.ties and winner.role is not RaceRole.WINNER
    return Choice(standing, Finding.OPEN if is_open else Finding.BEST, winner)


def choices(say: Phrases) -> list[Choice]:
    """Return the choices that the question asks for: one of all configs, or one in each workload."""
    workloads = say.conclusion.workloads
    return list(map(choice_in, workloads if len(workloads) == 1 else say.conclusion.standings))


def lead(say: Phrases) -> str:
    found = choices(say)
    if all(one.finding is Finding.NONE for one in found):
        if any(not result.unmet for one in found for result in one.standing.screened):
            return "No winner yet: the best of the screened configs have not had their repeats"
        return f"No config meets {say.constraint}" if say.constraint else "No config may win"
    sentences = [of_one(say, found[0])] if len(found) == 1 else list(of_several(say, found))
    return ". ".join([*sentences, *trade(say, found)])


def of_one(say: Phrases, choice: Choice) -> str:
    standing, config = choice.standing, choice.config
    assert config
    if choice.finding is Finding.GAIN:
        assert standing.baseline
        return f"{gain_of(say, [choice])}: {say.value(config)} against {say.value(standing.baseline)}"
    if choice.finding is Finding.KEEP:
        name, figure = say.variant(config), say.value(config)
        if not (rival := choice.rival):
            return f"Keep {name}, at {figure}: no variant qualifies"
        speedup, other = standing.speedups[rival.key], say.variant(rival)
        if len(standing.speedups) > 1:
            return f"Keep {name}, at {figure}. Its closest rival, {other}, {say.objective.known(speedup)}"
        return (
            f"{other} {say.objective.known(speedup, name)}: {say.value(rival)} against {figure}. Keep {name}"
        )
    goal = say.goal + " of all workloads" * (len(say.conclusion.workloads) > 1)
    goal += " that qualifies" * any(one.would_have_won for one in standing.disqualified)
    if choice.finding is Finding.OPEN:
        count = len(standing.ties) + 1
        if all(standing.leads[tie.key].verdict is Verdict.SAME for tie in standing.ties):
            return f"{count:,} configs are tied for the {goal}, {say.value(config)}"
        return f"No clear winner: {count:,} configs could have the {goal}, about {say.value(config)}"
    if len(say.space.points) == 1:
        return f"The only config's {say.objective.name} is {say.value_with_interval(config)}"
    text = f"{say.config(config)} has the {goal}, {say.value_with_interval(config)}"
    if standing.baseline and standing.baseline.status.lacks_memory:
        return f"{text}; {say.variant(standing.baseline)} does not fit in memory"
    if standing.beaten and not standing.ties:
        second = standing.beaten[0]
        text += f"; the next, {say.config(second)}, {say.objective.known(standing.leads[second.key].inverse)}"
    return text


def of_several(say: Phrases, found: Sequence[Choice]) -> Iterator[str]:
    """Yield a sentence for each set of workloads with one choice, or with one finding if those are many."""

    def kind(one: Choice) -> tuple[int, bool]:
        return one.finding.value, not one.is_far_behind

    def key(one: Choice) -> tuple[object, str]:
        is_named = one.finding in (Finding.GAIN, Finding.BEST) and one.config
        return kind(one), say.variant(one.config) if is_named and one.config else ""

    groups = list(grouped(found, key).values())
    if len(groups) > MOST_SENTENCES:
        groups = list(grouped(found, kind).values())
    for own in sorted(groups, key=lambda own: (kind(own[0]), -len(own))):
        finding, name = own[0].finding, common(say, [one.config for one in own], "")
        if finding is Finding.GAIN:
            text = gain_of(say, own)
        elif finding is Finding.KEEP:
            text = keep(say, own)
        else:
            text = {
                Finding.BEST: f"{name} has the {say.goal}"
                if name
                else f"the config with the {say.goal} varies",
                Finding.OPEN: f"no config is shown to have the {say.goal}",
                Finding.ALONE: "there is only one config to rank",
                Finding.NONE: "no config may win",
            }[finding]
        if all(one.standing.baseline and one.standing.baseline.status.lacks_memory for one in own):
            lacking = f"{baseline_of(say, own)} does not fit in memory"
            if finding is Finding.OPEN:
                text = f"{lacking}, and several configs that do could be the best"
            else:
                text += f", and {lacking}"
        yield f"{where(say, own, len(found))}, {text}"


def keep(say: Phrases, own: Sequence[Choice]) -> str:
    has_missed = any(other.would_have_won for one in own for other in one.standing.disqualified)
    nothing, baseline = "nothing" + " that qualifies" * has_missed, baseline_of(say, own)
    closest = [one.standing.speedups[one.rival.key] for one in own if one.rival]
    if own[0].is_far_behind:
        rival = common(say, [one.rival for one in own], "the best variant")
        gain = say.objective.changed([one.ratio for one in closest if one.ratio])
        return f"keep {baseline} for now: in these trials {rival} {gain}, but that may be noise"
    if len(closest) == len(own) and (loss := shown_loss(say, closest)):
        return f"keep {baseline}: {common(say, [one.rival for one in own], 'its closest rival')} {loss}"
    return f"keep {baseline}: {nothing} is shown to beat it"


def where(say: Phrases, own: Sequence[Choice], total: int) -> str:
    noun = "workloads" if say.space.each or say.space.plan.benchmarks == 1 else "cases"
    if len(own) == total:
        return f"In both {noun}" if total == 2 else f"In all {total:,} {noun}"
    if len(own) <= MOST_SCOPES:
        return f"With {' or '.join(say.scope(one.standing) for one in own)}"
    return f"In {len(own):,} of {total:,} {noun}"


def common(say: Phrases, results: Sequence[ConfigResult | None], otherwise: str) -> str:
    """Return the name that these configs have in their workloads, if it is one."""
    names = {say.variant(one) for one in results if one}
    return names.pop() if len(names) == 1 else otherwise


def baseline_of(say: Phrases, own: Sequence[Choice]) -> str:
    return common(say, [one.standing.baseline for one in own], "the baseline")


def gain_of(say: Phrases, own: Sequence[Choice]) -> str:
    """Return by how much the chosen variants beat the baseline, from the least gain to the most."""
    first, than = own[0], baseline_of(say, own)
    assert first.config and first.gain
    ratios = [one.gain.ratio for one in own if one.gain and one.gain.ratio]
    if len(own) == 1:
        text = say.objective.known(first.gain, than)
    elif len(ratios) == len(own):
        text = say.objective.changed(ratios, than)
    else:
        text = f"has a better {say.objective.name} than {than}"
    return f"{common(say, [one.config for one in own], 'the best variant')} {text}"


class Trade(NamedTuple):
    """A config that differs in a cost from the baseline, or is cheaper than the chosen one."""

    choice: Choice
    cost: str
    config: ConfigResult
    other: ConfigResult
    is_loss: bool


def trades_in(choice: Choice) -> Iterator[Trade]:
    standing, chosen = choice.standing, choice.config
    if not chosen or chosen is not standing.winner:
        return
    if choice.finding is Finding.GAIN and standing.baseline:
        for cost in (*standing.worse_costs, *standing.better_costs):
            yield Trade(choice, cost, chosen, standing.baseline, cost in standing.worse_costs)
    else:
        for cost, cheaper in standing.bargains.items():
            if cheaper.key in standing.leads:
                yield Trade(choice, cost, cheaper, chosen, False)


def trade(say: Phrases, found: Sequence[Choice]) -> Iterator[str]:
    """Yield the main saving and the main cost of a gain: those in most workloads, and then the largest.

    A gain's other costs are named too.
    """

    def gains(own: Sequence[Trade]) -> list[float]:
        """Return the speedups in the cost, or none unless it is positive throughout."""
        pairs = [(one.config.values[one.cost], one.other.values[one.cost]) for one in own]
        power = 1 if say.conclusion.costs[own[0].cost] == "higher" else -1
        return [(ours / theirs) ** power for ours, theirs in pairs] if min(map(min, pairs)) > 0 else []

    def key(one: Trade) -> tuple[object, ...]:
        return one.cost, one.config is one.choice.config

    trades, subject = [one for choice in found for one in trades_in(choice)], None
    for is_loss in (False, True):
        groups = grouped((one for one in trades if one.is_loss == is_loss), key).values()
        if not groups:
            continue
        own = max(groups, key=lambda own: (len(own), fmean(map(distance, gains(own) or [1]))))
        first, cost = own[0], say.cost(own[0].cost)
        is_chosen = first.config is first.choice.config
        name = common(say, [one.config for one in own], "the best variant" if is_chosen else "another config")
        other = common(say, [one.other for one in own], "the baseline" if is_chosen else "the best")
        if first.choice.standing not in say.conclusion.workloads:
            name, other = say.config(first.config), say.config(first.other)
        earlier, subject = subject, [(one.config.key, one.other.key) for one in own]
        than = "" if subject == earlier else other
        if gains(own):
            text = cost.changed(gains(own), than)
        else:
            text = f"has a {'worse' if is_loss else 'better'} {cost.name}{f' than {than}' * bool(than)}"
        leads = [one.choice.standing.leads[one.config.key].inverse for one in own if not is_chosen]
        if leads and (loss := shown_loss(say, leads)):
            text += f", but {loss}"
        also = [c for c in first.choice.standing.worse_costs if c != first.cost] if is_loss else []
        if also := [c for c in also if all(c in one.choice.standing.worse_costs for one in own)]:
            text += f", and a worse {words.listed([say.cost(c).name for c in also])}"
        opening = f"{where(say, [one.choice for one in own], len(found))}, " if len(found) > 1 else ""
        yield f"But it {text}" if subject == earlier else f"{opening}{name} {text}"


def shown_loss(say: Phrases, speedups: Sequence[Speedup]) -> str:
    """Return the range of these losses in the objective, or nothing unless all are shown."""
    ratios = [one.ratio for one in speedups if one.ratio and one.verdict is Verdict.SLOWER]
    return say.objective.changed(ratios) if len(ratios) == len(speedups) else ""


def level_with(say: Phrases, choice: Choice) -> str:
    """Return the configs that the chosen one is not shown to beat. Only those that are `same` are tied."""
    standing, chosen = choice.standing, choice.config
    name = say.variant if standing in say.conclusion.workloads else say.config

    def is_same(other: ConfigResult) -> bool:
        if chosen is standing.winner:
            return standing.leads[other.key].verdict is Verdict.SAME
        known = standing.speedups if chosen is standing.baseline else {}
        return other.key in known and known[other.key].verdict is Verdict.SAME

    level = choice.level
    if choice.finding is Finding.KEEP:
        level = [one for one in level if standing.speedups[one.key].verdict.is_tie]
    by_kind = grouped(level, is_same)
    most = 1 if any(len(name(one)) > LONG_NAME for one in level) else 2
    return "; ".join(
        f"{opening} {words.and_more([name(one) for one in by_kind[kind]], most, ', ')}"
        for kind, opening in ((True, "tied with"), (False, "not told apart from"))
        if kind in by_kind
    )
