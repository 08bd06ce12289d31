"""`raysweep show`."""

import sys
from collections.abc import Sequence

from orchestrator.cli.arguments import Parser


def main(argv: Sequence[str]) -> int:
    parser = Parser("raysweep show", "Print a run's results. It may still be running.")
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument("--where", metavar="CONSTRAINT", action="append", help="such as 'memory_peak_gb<40'")
    for flag in ("--minimize", "--maximize"):
        text = "rank by this metric; several give the Pareto front"
        parser.add_argument(flag, metavar="METRIC", action="append", default=[], help=text)
    parser.add_argument(
        "--format", choices=["json", "csv", "markdown"], help="print this in place of a table"
    )
    given = parser.read(argv)

    from orchestrator.analysis.run_data import RunData
    from orchestrator.store.folder import Folder
    from orchestrator.terminal import formats, results
    from orchestrator.terminal.text import console

    run_data = RunData.read(Folder(given.folder))
    goals = [run_data.objective(minimize=name) for name in given.minimize]
    goals += [run_data.objective(maximize=name) for name in given.maximize]
    where = given.where and " and ".join(given.where)
    if not given.format:
        results.show(console(), run_data, goals, where)
        return 0
    if hasattr(sys.stdout, "reconfigure"):  # what goes to a file must not depend on the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    sys.stdout.write(formats.render(run_data, given.format, goals, where))
    return 0
