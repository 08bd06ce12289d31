"""The exit status that a run's results call for."""

from orchestrator.analysis.conclusion import Conclusion
from orchestrator.analysis.run_data import RunData
from orchestrator.model.status import Status


def exit_status(run_data: RunData, conclusion: Conclusion) -> int:
    """Return 0 if the sweep could answer its question and nothing in it is broken, and else 1."""
    results = run_data.results
    can_win = any(result.status is Status.OK and not result.unmet for result in results)
    is_broken = any(result.status.is_broken for result in results)
    return 0 if can_win and not is_broken and not conclusion.problem else 1
