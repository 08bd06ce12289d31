"""The exit status that a run's results call for."""

from orchestrator.analysis.conclusion import Conclusion
from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.words import and_more
from orchestrator.plan.options import Options
from orchestrator.stats.verdict import Verdict
from orchestrator.strategies import strategy_of


def exit_status(run_data: RunData, conclusion: Conclusion, options: Options) -> int:
    """Return 1 unless the sweep answered its question with nothing broken; else 3 if a gate fails, or 0."""
    if not strategy_of(options).has_answered(run_data, conclusion):
        return 1
    return 3 if gate_failure(run_data, options) else 0


def gate_failure(run_data: RunData, options: Options) -> str | None:
    """Return why `--fail-if-slower` or `--fail-if-unclear` fails the sweep, if one does."""
    by_id, plan = run_data.space.by_id, run_data.plan
    slower, unclear = [], []
    for key, baseline in plan.baselines.items():
        if key == baseline or (baseline in by_id and by_id[baseline].status.is_failure):
            continue
        result = by_id[key].result
        verdict = result.speedup.verdict if result.speedup else None
        if verdict is Verdict.SLOWER:
            slower.append(f"{plan.label(result.config)} is slower")
        elif result.status.is_failure:  # such as out of memory, where its baseline is not
            slower.append(f"{plan.label(result.config)} is {result.status}")
        elif verdict in (None, Verdict.UNCLEAR):
            unclear.append(f"{plan.label(result.config)} has no verdict")
    found = slower * options.fail_if_slower + unclear * options.fail_if_unclear
    return f"The check fails: {and_more(found)}." if found else None
