"""Putting together each config's result."""

import math
from dataclasses import replace
from statistics import fmean

from orchestrator.model.columns import PACKAGES, PROVENANCE, Row
from orchestrator.model.config import grouped, identity
from orchestrator.model.output import Agreement
from orchestrator.model.plan import Plan
from orchestrator.model.ranks import EFFICIENCY, RANKS, SCALING_AXIS, WEAK_EFFICIENCY
from orchestrator.model.status import Status
from orchestrator.model.trial import Trial
from orchestrator.model.values import is_number
from orchestrator.results.config_result import ConfigResult, NoteCode, RaceRole, estimates
from orchestrator.results.judge import Judge
from orchestrator.results.requirements import breaks, implied
from orchestrator.results.state import RunState, good
from orchestrator.stats.difference import Difference, unpaired
from orchestrator.stats.intervals import interval_alpha
from orchestrator.stats.verdict import HORIZON, ErrorBudget, Verdict


def config_results(state: RunState) -> list[ConfigResult]:
    """Judge every config of the plan, in the grid's order."""
    judge = Judge(state)
    results = [against_baseline(judge, on_its_own(judge, key)) for key in state.plan.configs]
    scaling = efficiencies(judge)
    return [replace(r, values={**r.values, **scaling[r.key]}) if r.key in scaling else r for r in results]


def on_its_own(judge: Judge, key: str) -> ConfigResult:
    """Return what can be said of a config without its baseline."""
    state, plan = judge.state, judge.state.plan
    status, error = state.status(key)
    counted, trials, race = state.counted(key), judge.trials(key), judge.race(key)
    if state.is_only_screened(key) and status is not Status.PENDING:
        return from_screenings(judge, key, status, error)
    values = provenance(list(counted.values()))
    if trials or not status.is_failure:
        values |= estimates(trials.values(), plan)
    if plan.baselines.get(key) == key and judge.objective_values(trials):
        values["speedup"] = 1.0
    notes = {}
    if findings := [one for repeat, one in state.output_findings(key).items() if repeat in counted]:
        unchecked = [finding for finding in findings if finding.agreement is Agreement.UNCHECKED]
        values["output__checked"] = len(findings) - len(unchecked)
        if unchecked:
            part = f" (in {len(unchecked)} of {len(findings)} repeats)" if values["output__checked"] else ""
            notes[NoteCode.OUTPUT_UNCHECKED] = f"{unchecked[0].reason}{part}"
        elif in_part := [one.reason for one in findings if one.agreement is Agreement.AGREES and one.reason]:
            notes[NoteCode.OUTPUT_UNCHECKED] = in_part[0]
    return ConfigResult(
        key=key,
        config=plan.configs[key],
        workload=plan.workload_of(key),
        status=status,
        error=error,
        repeats=len(counted),
        failed_repeats=sum(trial.status.is_failure for trial in counted.values()),
        values=values,
        notes=notes,
        role=race.role(key) if race else None,
    )


def from_screenings(judge: Judge, key: str, status: Status, error: str | None) -> ConfigResult:
    """Return the result of a config that got no repeats. If it has failed, it has no figures."""
    state, plan = judge.state, judge.state.plan
    screenings = state.screenings(key)
    values = provenance(list(screenings.values()))
    if status is Status.OK:
        found = estimates(screenings.values(), plan)
        values |= {name: None if name.endswith(("__low", "__high")) else one for name, one in found.items()}
        ours = judge.objective_values(screenings).values()
        theirs = judge.objective_values(good(state.screenings(plan.baselines.get(key, "")))).values()
        if ours and theirs and (goal := plan.question.objective):
            values["speedup"] = (fmean(ours) / fmean(theirs)) ** (1 if goal.maximize else -1)
    return ConfigResult(
        key=key,
        config=plan.configs[key],
        workload=plan.workload_of(key),
        status=status,
        error=error,
        repeats=len(screenings),
        failed_repeats=0 if status is Status.OK else len(screenings),
        values=values,
        role=RaceRole.SCREENED if status is Status.OK else None,
    )


def provenance(trials: list[Trial]) -> Row:
    """Return where the trials ran. Values that differ between them are all shown."""
    found = {}
    for name in PROVENANCE:
        values = {trial.columns[name] for trial in trials if trial.columns.get(name)}
        found[name] = " | ".join(sorted(values)) or None
    for trial in trials:
        found |= {name: trial.columns[name] for name in (RANKS, PACKAGES) if name in trial.columns}
    return found


def against_baseline(judge: Judge, result: ConfigResult) -> ConfigResult:
    """Add a variant's speedup and verdict, or the reason why it has none."""
    state, key = judge.state, result.key
    is_variant = state.plan.baselines.get(key, key) != key
    if not is_variant or not judge.trials(key):
        return result
    difference = judge.difference(key)
    if not difference:
        return replace(result, notes={**result.notes, NoteCode.NO_SPEEDUP: why_no_speedup(state, key)})

    budget = judge.budget()
    speedup, needed, notes = budget.speedup(difference), None, dict(result.notes)
    if caveats := speedup_caveats(judge, key, difference):
        notes[NoteCode.SPEEDUP_CAVEAT] = "; ".join(caveats)
    if state.output_fault(key) or state.awaits_comparison(key):  # the numbers stay, without a verdict
        ratios = {"speedup": speedup.ratio, "speedup__low": speedup.low, "speedup__high": speedup.high}
        return replace(result, values={**result.values, **ratios}, notes=notes)
    if speedup.verdict is Verdict.UNCLEAR:
        needed = budget.repeats_needed(difference)
        notes[NoteCode.OUTLOOK] = outlook(difference, needed, budget, state.plan)
    return replace(result, speedup=speedup, repeats_needed=needed, notes=notes)


def why_no_speedup(state: RunState, key: str) -> str:
    plan = state.plan
    baseline = plan.baseline_of(key)
    if not baseline:
        return "its baseline is not in the grid"
    status, error = state.status(baseline)
    if status is Status.OK and key not in plan.pairs:
        return "its baseline's results have no cases"
    if status is not Status.OK:
        return f"its baseline is {status}" + (f": {error}" if error else "")
    objective = plan.question.objective
    return f"{objective and objective.metric} is not a positive number in every repeat of both"


def speedup_caveats(judge: Judge, key: str, difference: Difference) -> list[str]:
    """Return what sets a speedup apart from one of clean, paired repeats."""
    state = judge.state
    baseline = state.plan.pairs[key]
    theirs = state.measured(baseline)
    pairs = [(trial, theirs[repeat]) for repeat, trial in judge.trials(key).items() if repeat in theirs]
    mixed = [(ours, base) for ours, base in pairs if ours.hardware != base.hardware]
    apart = sum(ours.block != base.block for ours, base in pairs)
    found = []
    if mixed:
        found.append(f"ran on {mixed[0][0].hardware}, and its baseline on {mixed[0][1].hardware}")
    elif apart:
        found.append(
            f"{apart} of {len(pairs)} repeats ran on another GPU or at another time than the baseline's"
        )
    if difference.strays:
        found.append(f"{difference.strays} of {len(pairs)} repeats lay far from the rest, and are left out")
    if difference.counted_strays:
        strays = sum(difference.counted_strays)
        found.append(
            f"{strays} of {len(pairs)} repeats lay far from the rest, and weigh too much to leave out"
        )
    for whose, side in (("its", judge.trials(key)), ("its baseline's", theirs)):
        for clause in implied(state.plan.question):
            if any(breaks(clause, trial.metrics) for trial in side.values()):
                found.append(f"some of {whose} repeats fail {clause}")
    for column, share in state.plan.question.amounts.items():
        amounts = [(ours.value(column), base.value(column)) for ours, base in pairs]
        own, other = (sum(pair[side] for pair in amounts if all(map(is_number, pair))) for side in (0, 1))
        if min(own, other) < share * max(own, other):
            found.append(f"{'it' if own < other else 'its baseline'} did less, by {column}")
    if failure := state.failure(baseline):
        found.append(f"it rests on the good repeats of a baseline that is {failure.status}")
    elif state.output_fault(baseline):
        found.append("its baseline is wrong")
    return found


def outlook(difference: Difference, needed: int | None, budget: ErrorBudget, plan: Plan) -> str:
    """Return what could settle an unclear verdict."""
    if not difference.gain.degrees:
        return "one repeat shows no noise; run at least 3"
    if needed:
        return f"about {needed} repeats could settle it"
    if difference.rounding and budget.room_for_same(difference) <= abs(difference.gain.mean):
        if plan.question.objective and plan.resolution(plan.question.objective.metric):
            return "it is within the search's step, which no repeats can settle; raise --tolerance to 10%"
        return "the metric is rounded too coarsely to settle it; give it more digits"
    return f"not even {HORIZON} repeats would settle it; lower the noise or raise --tolerance"


def efficiencies(judge: Judge) -> dict[str, Row]:
    """Return each config's efficiency against its like with the fewest ranks, if ranks are an axis."""
    plan = judge.state.plan
    axis, goal = plan.rank_axis, plan.question.objective
    if not axis or not goal:
        return {}
    ranks, series = {}, {}
    for key in plan.configs:
        trials = judge.trials(key)
        count = next((trial.columns.get(RANKS) for trial in trials.values()), None)
        if count and (values := judge.objective_values(trials)):
            ranks[key], series[key] = count, list(values.values())
    found: dict[str, Row] = {}
    lines = grouped(ranks, lambda key: identity(plan.configs[key] | {axis: None}))
    for line in (line for line in lines.values() if len(line) > 1):
        fewest = min(line, key=ranks.__getitem__)
        for key in line:
            gain = unpaired(series[key], series[fewest], goal.maximize, plan.resolution(goal.metric)).gain
            ends = (None, None) if key == fewest else gain.interval(interval_alpha(plan.policy.sequential))
            ideals = {EFFICIENCY: ranks[key] / ranks[fewest]}
            if not goal.maximize:  # a time does not show whether more ranks did more work
                ideals[WEAK_EFFICIENCY] = 1
            found[key] = {
                name + suffix: None if value is None else math.exp(value) / ideal
                for name, ideal in ideals.items()
                for suffix, value in zip(("", "__low", "__high"), (gain.mean, *ends), strict=True)
            }
            found[key][SCALING_AXIS] = axis
    return found
