"""Comparing two runs, config by config."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from orchestrator.analysis.matching import matched
from orchestrator.analysis.run_data import RunData
from orchestrator.errors import BadInput
from orchestrator.model import units
from orchestrator.model.columns import Row
from orchestrator.model.config import Config
from orchestrator.model.plan import RepeatPolicy, VerdictRule
from orchestrator.model.question import Objective
from orchestrator.model.status import Status
from orchestrator.results.config_result import ConfigResult
from orchestrator.stats.between_runs import speedups
from orchestrator.stats.verdict import Speedup, Verdict


@dataclass(frozen=True)
class Change:
    """One config in two runs. Its speedup is above 1 if the new run is better."""

    key: str
    config: Config
    shown: Config  # as people read it
    objective: Objective
    old: ConfigResult | None
    new: ConfigResult | None
    speedup: Speedup | None

    @property
    def is_regression(self) -> bool:
        if not self.old or not self.new:
            return False
        has_broken = self.old.status is Status.OK and self.new.status.is_failure
        return has_broken or (self.speedup is not None and self.speedup.verdict is Verdict.SLOWER)

    @property
    def is_undecided(self) -> bool:
        """Whether the config is in both runs, and a regression is neither shown nor ruled out."""
        if not self.old or not self.new or self.old.status.is_failure or self.is_regression:
            return False
        return not self.speedup or self.speedup.verdict is Verdict.UNCLEAR

    @property
    def note(self) -> str | None:
        if not self.old or not self.new or not self.old.status is self.new.status is Status.OK:
            return None
        if not self.speedup:
            return f"{self.objective.metric} is not a positive number in every repeat of both runs"
        before, after = self.old.hardware, self.new.hardware
        return None if before == after else f"ran on {before}, and now on {after}"

    def as_row(self) -> Row:
        speedup = self.speedup
        names = {f"{a}__name": value for a, value in self.shown.items() if value != self.config[a]}
        row = {
            **self.config,
            **names,
            "speedup": speedup and speedup.ratio,
            "speedup__low": speedup and speedup.low,
            "speedup__high": speedup and speedup.high,
            "verdict": speedup and speedup.verdict.value,
            "speedup__note": self.note,
            "config__id": self.key,
            "compare__metric": self.objective.metric,
        }
        for name, side in (("old", self.old), ("new", self.new)):
            row[f"{name}__status"] = side and side.status.value
            row[f"{name}__value"] = side and side.values.get(self.objective.metric)
        return row | {"compare__regression": self.is_regression, "compare__undecided": self.is_undecided}


def compare(
    old: RunData,
    new: RunData,
    minimize: str | None,
    maximize: str | None,
    tolerance: float | None = None,
    strict: bool = False,
    ignore: Collection[str] = (),
) -> list[Change]:
    """Return a change for each config of either run."""
    pairs = matched(old, new, ignore)
    if not any(before and after for before, after in pairs):
        raise BadInput("the runs share no config; --ignore AXIS matches configs whatever that axis says")
    for name, run in (("old", old), ("new", new)):
        if not any(result.repeats for result in run.results):
            raise BadInput(f"the {name} run, {run.folder.path}, has no trials yet")
    objective = shared_objective(old, new, minimize, maximize)
    was, now = (run.plan.units.get(objective.metric) for run in (old, new))
    if was and now and units.can_convert(was, now) and units.convert(1, was, now) != 1:
        raise BadInput(
            f"{objective.metric} is in {was} in the old run and in {now} in the new; give both one --units"
        )
    series = [run.whole_series(objective.metric) for run in (old, new)]
    values = {
        after.key: (series[0].get(before.key, []), series[1].get(after.key, []))
        for before, after in pairs
        if before and after and before.status is after.status is Status.OK
    }
    resolution = max(run.plan.resolution(objective.metric) for run in (old, new))
    judged = speedups(values, objective.maximize, policy_for(old, new, tolerance, strict), resolution)
    changes = []
    for before, after in pairs:
        is_new = after and not (before and any(after.config.get(axis) is None for axis in old.plan.apart))
        run, named = (new, after) if is_new else (old, before)
        assert named
        shown, speedup = run.plan.shown(named.config), judged.get(after.key) if after else None
        changes.append(Change(named.key, named.config, shown, objective, before, after, speedup))
    return changes


def shared_objective(old: RunData, new: RunData, minimize: str | None, maximize: str | None) -> Objective:
    """Go by the old run's columns where it names a metric: if all of the new one failed, that has none."""
    is_named = old.plan.question.objective or minimize or maximize
    return (old if is_named else new).objective(minimize, maximize)


def policy_for(old: RunData, new: RunData, tolerance: float | None, strict: bool) -> RepeatPolicy:
    """Return the rule to compare by. It is the new run's, unless `strict` asks for the strict one."""
    theirs = new.plan.policy
    rule = VerdictRule.STRICT if strict or theirs.rule is VerdictRule.STRICT else VerdictRule.FDR
    if tolerance is None:
        was_chosen = theirs.tolerance != theirs.rule.default_tolerance
        tolerance = theirs.tolerance if was_chosen else rule.default_tolerance
    return replace(
        theirs, rule=rule, tolerance=tolerance, sequential=theirs.sequential or old.plan.policy.sequential
    )


def differences(old: RunData, new: RunData) -> dict[str, tuple[str, str]]:
    """Return what differs in hardware, code and versions, as (before, after)."""
    found = {}
    for name in sorted(old.environment.keys() | new.environment.keys()):
        before, after = (", ".join(sorted(run.environment.get(name, ["-"]))) for run in (old, new))
        if before != after:
            found[name] = before, after
    return found
