"""Writing a run's tables, with what the sweep itself adds to them."""

from collections.abc import Callable

from orchestrator.analysis.evidence import Evidence
from orchestrator.analysis.run import Run
from orchestrator.plan.names import metric_column
from orchestrator.steer.ledger import Ledger
from orchestrator.store import tables
from orchestrator.store.folder import Folder, replacing
from orchestrator.store.results import result_rows, results_table
from orchestrator.sweep import Sweep
from orchestrator.trial.outcome import scalar


def finish(sweep: Sweep, folder: Folder, ledger: Ledger, notice: Callable[[str], None]) -> Run:
    """A fault in the sweep's own `derive` or `summary` is reported, and costs no result."""
    rows = result_rows(ledger)
    if sweep.derive:
        try:
            derived = [sweep.derive(row) for row in results_table(ledger, rows).to_pylist()]
            for row, more in zip(rows, derived, strict=True):
                row |= {metric_column(name, ledger.plan.axes): scalar(value) for name, value in more.items()}
        except Exception as error:
            notice(f"The sweep's derive= failed, so its columns are missing: {error!r}")
    evidence = Evidence(folder, ledger.plan, tables.build(ledger, rows), None)
    tables.write(folder, ledger.plan, evidence.tables)

    folder.summary.unlink(missing_ok=True)
    if sweep.summary and evidence.rows(status="ok"):
        try:
            evidence.summary = str(sweep.summary(Run(evidence)))
        except Exception as error:
            notice(f"The sweep's summary= failed: {error!r}")
        else:
            with replacing(folder.summary) as part:
                part.write_text(evidence.summary, "utf-8", errors="replace")
    return Run(evidence)
