"""`raysweep show`."""

from collections.abc import Sequence

from orchestrator.cli.arguments import Parser


def main(argv: Sequence[str]) -> int:
    parser = Parser("raysweep show", "Print a run's results. It may still be running.")
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument("--where", metavar="CONSTRAINT", action="append", help="such as 'memory_peak_gb<40'")
    for flag in ("--minimize", "--maximize"):
        text = "rank by this metric; several give the Pareto front"
        parser.add_argument(flag, metavar="METRIC", action="append", default=[], help=text)
    given = parser.read(argv)

    from orchestrator.analysis.evidence import Evidence
    from orchestrator.store.folder import Folder
    from orchestrator.terminal import results
    from orchestrator.terminal.text import console

    evidence = Evidence.read(Folder(given.folder))
    goals = [evidence.objective(minimize=name) for name in given.minimize]
    goals += [evidence.objective(maximize=name) for name in given.maximize]
    results.show(console(), evidence, goals, given.where and " and ".join(given.where))
    return 0
