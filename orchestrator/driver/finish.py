"""Writing a run's tables and its report, with what the sweep itself adds to them."""

from collections.abc import Callable

from orchestrator.analysis.conclude import conclude
from orchestrator.analysis.run import Run
from orchestrator.analysis.run_data import RunData
from orchestrator.driver.derive import Deriver
from orchestrator.model.status import Status
from orchestrator.plan.definition import SweepDefinition
from orchestrator.results.state import RunState
from orchestrator.store import tables
from orchestrator.store.folder import Folder, replacing

Notice = Callable[[str], None]


def finish(sweep: SweepDefinition, folder: Folder, state: RunState, notice: Notice) -> RunData:
    """Write everything. A fault in the report, `derive` or `summary` is reported, and costs no result."""
    # If the new ones fail, the old ones must not pass for them.
    folder.summary.unlink(missing_ok=True)
    folder.report.unlink(missing_ok=True)

    run_data = judged(sweep, folder, state, notice)
    tables.write(folder, run_data.tables, None if run_data.plan is state.plan else run_data.plan)
    if sweep.summary and any(result.status is Status.OK for result in run_data.results):
        try:
            run_data.summary = str(sweep.summary(Run(run_data)))
        except Exception as error:
            notice(f"The sweep's summary= failed: {error!r}")
        else:
            with replacing(folder.summary) as part:
                part.write_text(run_data.summary, "utf-8", errors="replace")
    report(run_data, notice)
    return run_data


def judged(sweep: SweepDefinition, folder: Folder, state: RunState, notice: Notice) -> RunData:
    """Return the run's results, with the columns from the sweep's `derive`. Nothing is written."""
    if sweep.derive:
        return Deriver(sweep, folder, state, notice).results()
    return RunData(folder, *tables.judge(state))


def report(run_data: RunData, notice: Notice) -> None:
    """Write report.html, or say why that failed."""
    try:
        # Imported here, so that a missing chart library is a fault of the report like any other.
        from orchestrator.report import page
        from orchestrator.report.figures import figures

        conclusion = conclude(run_data)
        drawn = figures(run_data, conclusion)
        page.write(run_data, conclusion, drawn, run_data.folder.report)
    except Exception as error:
        notice(f"The results are saved, but the report failed: {error!r}. `raysweep report` tries it again.")
        return
    for figure in drawn:
        if figure.problem:
            notice(f"The report cannot draw {figure.title!r}: {figure.problem}")
