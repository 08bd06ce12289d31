"""The exit status that a run's results call for."""

from orchestrator.analysis.conclusion import Conclusion
from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.words import and_more
from orchestrator.model.status import Status
from orchestrator.plan.options import Options
from orchestrator.stats.verdict import Verdict


def exit_status(run_data: RunData, conclusion: Conclusion, options: Options) -> int:
    """Return 1 unless the sweep answered its question with nothing broken; else 3 if a gate fails, or 0."""
    if bisection := run_data.plan.bisection:  # commits that it stepped over are no fault of the sweep
        return 0 if bisection.finding and not bisection.finding.failed else 1
    results = run_data.results
    workloads = run_data.space.split([result for result in results if result.status is Status.OK])
    can_win = workloads and all(any(not result.unmet for result in own) for own in workloads)
    if not can_win or conclusion.problem or any(result.status.is_broken for result in results):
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
