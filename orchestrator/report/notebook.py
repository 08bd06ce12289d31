"""A run as a notebook shows it: its answer, its winners and its main plot."""

import base64

from orchestrator.analysis.caveats import all_caveats
from orchestrator.analysis.describe import describe
from orchestrator.analysis.run import Run
from orchestrator.plan.python_words import with_arguments

MOST_LISTED = 20


class DisplayedRun(Run):
    def _repr_html_(self) -> str:
        from orchestrator.report import export, page
        from orchestrator.report.figures import figures

        run_data, conclusion = self._data, self.conclusion()
        main = next((figure for figure in figures(run_data, conclusion) if figure.pictures), None)
        plot = export.svg(main.pictures[0].spec | {"title": main.pictures[0].heading}) if main else ""
        failed = [result for result in run_data.results if result.status.is_failure][:MOST_LISTED]
        return page.template("notebook.html").render(
            answer=describe(conclusion, run_data),
            is_provisional=not run_data.finished,
            most_listed=MOST_LISTED,
            failures=[f"{one.status}: {run_data.plan.label(one.config)}: {one.error}" for one in failed],
            notes=[with_arguments(str(one)) for one in all_caveats(run_data)],
            title=main and main.title,
            plot=base64.b64encode(plot.encode()).decode(),
            tally=run_data.tally(),
            path=str(self.path),
        )
