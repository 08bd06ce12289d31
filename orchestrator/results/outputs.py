"""Judging a trial's outputs, from their summaries and from the slot's comparison."""

from dataclasses import dataclass

from orchestrator.model.output import Agreement, OutputCheck, describe_missing, first_fault
from orchestrator.model.plan import Plan
from orchestrator.model.status import Status
from orchestrator.model.trial import Trial


@dataclass(frozen=True)
class OutputFinding:
    agreement: Agreement
    reason: str | None = None
    is_awaited: bool = False  # its slot has yet to compare it, or was stopped first


def judge_outputs(
    plan: Plan, trial: Trial, check: OutputCheck | None, baseline: Trial | None
) -> OutputFinding | None:
    """Return how a trial's outputs stand, or None if there is nothing to judge, as with a sound baseline.

    `baseline` is the baseline's trial in the same repeat.
    """
    if trial.status is not Status.OK:
        return None
    if fault := first_fault(trial.outputs):
        return OutputFinding(Agreement.DIFFERS, fault)
    # Under --allow-changes, a trial may be older than the task's call of measure.output.
    if baseline and baseline.columns.get("trial__code") == trial.columns.get("trial__code"):
        missing = describe_missing(trial.outputs, baseline.outputs)
        if missing:
            return OutputFinding(Agreement.DIFFERS, missing)
    if not trial.outputs:
        is_older = baseline and baseline.outputs
        return OutputFinding(Agreement.UNCHECKED, "it ran older code, with no output") if is_older else None
    if plan.baselines.get(trial.key) == trial.key:
        return None
    if trial.key not in plan.pairs:
        reason = "its baseline is not in the grid" if plan.baselines else "the sweep has no baseline"
        return OutputFinding(Agreement.UNCHECKED, reason)
    if check and check.baseline == plan.pairs[trial.key]:
        return OutputFinding(check.agreement, check.reason)
    return OutputFinding(Agreement.UNCHECKED, "the sweep has not got that far", is_awaited=True)
