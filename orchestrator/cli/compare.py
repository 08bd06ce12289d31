"""`raysweep compare`."""

from collections.abc import Sequence

from orchestrator.cli.arguments import Parser


def main(argv: Sequence[str]) -> int:
    about = "Compare two runs, config by config. Exits 3 if one is slower, or has stopped working."
    parser = Parser("raysweep compare", about)
    parser.add_argument("old", metavar="OLD")
    parser.add_argument("new", metavar="NEW")
    for flag in ("--minimize", "--maximize"):
        parser.add_argument(flag, metavar="METRIC", help="compare this metric in place of the sweep's own")
    parser.add_argument("--tolerance", metavar="SHARE", help="a smaller difference counts as the same")
    given = parser.read(argv)

    from orchestrator.analysis.compare import compare
    from orchestrator.analysis.run_data import RunData
    from orchestrator.plan.options import Options
    from orchestrator.store.folder import Folder
    from orchestrator.terminal import comparison
    from orchestrator.terminal.text import console

    tolerance = Options.checked(tolerance=given.tolerance).tolerance if given.tolerance else None
    old, new = RunData.read(Folder(given.old)), RunData.read(Folder(given.new))
    rows = compare(old, new, given.minimize, given.maximize, tolerance)
    comparison.show(console(), old, new, rows)
    return 3 if any(row["compare__regression"] for row in rows) else 0
