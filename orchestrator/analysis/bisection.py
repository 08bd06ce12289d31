"""Putting a bisection's finding in words. Every figure is that of a row of the results."""

from collections.abc import Iterator

from orchestrator.analysis.changes import MetricWords
from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.words import and_more, plural
from orchestrator.model.bisection import STEP, Finding, Loss, Step
from orchestrator.model.readout import CASE
from orchestrator.model.revisions import COMMIT
from orchestrator.results.config_result import ConfigResult
from orchestrator.stats.verdict import Verdict


class BisectionWords:
    def __init__(self, run_data: RunData) -> None:
        assert run_data.plan.bisection
        self._run_data, self._revisions = run_data, run_data.plan.revisions
        self._ends = run_data.plan.bisection.first_step
        self._finding = run_data.plan.bisection.finding

    def headline(self) -> str:
        finding, ends = self._finding, self._ends
        if not finding:
            return "The bisection has not ended; the same command resumes it"
        if finding.failed:
            return f"The bisection cannot go on without {self._commit(finding.failed)}, which gave no result"
        if not finding.losses:
            verdict = self._row(ends).verdict
            if verdict is Verdict.FASTER:
                return f"No slower commit: {ends.new} is faster than {ends.old}"
            if verdict is Verdict.SAME:
                return "No slower commit: the ends do not differ"
            return "No slower commit was found: the ends were not shown to differ"
        first = finding.losses[0]
        if len(first.suspects) == 1 and not first.is_spread:
            return f"First slower commit: {self._commit(first.suspects[0])}"
        return f"The first slower commit is not known: it is among {self._suspects(first)}"

    def parts(self) -> dict[str, list[str]]:
        finding = self._finding
        if not finding:
            return {}
        if finding.failed:
            errors = [
                r.error for r in self._run_data.results if r.config[COMMIT] == finding.failed and r.error
            ]
            return {"What failed": [f"{errors[0]}." if errors else "It has no positive value of the metric."]}
        return {"What it costs": list(self._costs(finding)), "How sure": list(self._certainty(finding))}

    def _costs(self, finding: Finding) -> Iterator[str]:
        if len(finding.losses) > 1:
            yield f"The loss came in {len(finding.losses)} steps."
        for loss in finding.losses:
            yield self._loss(loss, is_alone=len(finding.losses) == 1)
        if all(loss.step != self._ends for loss in finding.losses):
            yield f"Over the whole range, {self._against(self._ends)}."

    def _loss(self, loss: Loss, is_alone: bool) -> str:
        step = loss.step
        if loss.is_spread:
            why = "no one commit was shown to be slower than its parent, so it may have come in small steps"
            text = f"{self._against(step)}, but {why}."
        elif len(loss.suspects) > 1:
            between = plural(len(loss.suspects) - 1, "commit")
            text = f"{self._against(step)}, and the {between} between gave no result."
        else:
            subject = "It" if is_alone else self._commit(step.new)
            text = f"{subject} {self._change(step, f'its parent {step.old}')}."
        return text + (f" It came in with the merge {self._commit(loss.merge)}." if loss.merge else "")

    def _certainty(self, finding: Finding) -> Iterator[str]:
        if self._run_data.plan.benchmarks > 1:
            yield f"These figures are of the case {finding.case}, which lost most between the ends."
        if not finding.losses:
            if self._row(self._ends).verdict is Verdict.UNCLEAR:
                yield "A small loss may hide in the noise; raise --max-repeats to look closer."
        elif not (first := finding.losses[0]).is_spread:
            yield f"It was confirmed on {self._row(first.step).repeats} fresh pairs of processes."
        if finding.skipped:
            yield f"Stepped over, as they gave no result: {and_more(finding.skipped, joint=', ')}."

    def _row(self, step: Step) -> ConfigResult:
        """Return the result of a step's newer commit."""
        assert self._finding
        wanted = (step.name, step.new, self._finding.case)
        results = self._run_data.results
        return next(r for r in results if (r.config[STEP], r.config[COMMIT], r.config.get(CASE)) == wanted)

    def _change(self, step: Step, than: str) -> str:
        """Return "takes 10% more time than a (7% to 13%)"."""
        speedup = self._row(step).speedup
        assert speedup
        return MetricWords(self._run_data.plan, self._run_data.objective()).known(speedup, than)

    def _against(self, step: Step) -> str:
        return f"{step.new} {self._change(step, step.old)}"

    def _commit(self, value: str) -> str:
        return f"{value} {self._revisions[value].subject}"

    def _suspects(self, loss: Loss) -> str:
        return f"the {plural(len(loss.suspects), 'commit')} in {loss.step.old}..{loss.step.new}"
