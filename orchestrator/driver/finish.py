"""Writing a run's tables and its report, with what the sweep itself adds to them."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from orchestrator.analysis.run import Run
from orchestrator.analysis.run_data import RunData
from orchestrator.model.columns import metric_column
from orchestrator.plan.definition import SweepDefinition
from orchestrator.results.state import RunState
from orchestrator.store import tables
from orchestrator.store.folder import Folder, replacing
from orchestrator.store.results import result_rows, results_table
from orchestrator.trial.outcome import scalar

Notice = Callable[[str], None]


def finish(sweep: SweepDefinition, folder: Folder, state: RunState, notice: Notice) -> RunData:
    """A fault in the report, or in the sweep's own `derive` or `summary`, is reported and costs no result."""
    # If the new ones fail, the old ones must not pass for them.
    folder.summary.unlink(missing_ok=True)
    folder.report.unlink(missing_ok=True)

    rows = result_rows(state)
    built = tables.build(state, rows)
    if sweep.derive:
        try:
            more = derived(sweep.derive, Run(RunData(folder, state.plan, built, None)))
            rows = [
                row | {metric_column(name, state.plan.axes): scalar(value) for name, value in own.items()}
                for row, own in zip(rows, more, strict=True)
            ]
            built = built._replace(results=results_table(state, rows))
        except Exception as error:
            notice(f"The sweep's derive= failed, so its columns are missing: {error!r}")
    run_data = RunData(folder, state.plan, built, None)
    tables.write(folder, built)

    if sweep.summary and run_data.rows(status="ok"):
        try:
            run_data.summary = str(sweep.summary(Run(run_data)))
        except Exception as error:
            notice(f"The sweep's summary= failed: {error!r}")
        else:
            with replacing(folder.summary) as part:
                part.write_text(run_data.summary, "utf-8", errors="replace")
    try:
        report(run_data, notice)
    except Exception as error:
        notice(f"The results are saved, but the report failed: {error!r}. `raysweep report` tries it again.")
    return run_data


def derived(derive: Callable[..., Mapping[str, Any]], run: Run) -> list[Mapping[str, Any]]:
    """A function that cannot be called with the row alone gets the run too."""
    try:
        inspect.signature(derive).bind({})
    except TypeError:
        return [derive(row, run) for row in run.rows()]
    return [derive(row) for row in run.rows()]


def report(run_data: RunData, notice: Notice) -> None:
    # Imported here, so that a missing chart library is a fault of the report like any other.
    from orchestrator.report import page
    from orchestrator.report.figures import figures

    drawn = figures(run_data)
    page.write(run_data, drawn, run_data.folder.report)
    for figure in drawn:
        if figure.problem:
            notice(f"The report cannot draw {figure.title!r}: {figure.problem}")
