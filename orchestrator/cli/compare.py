"""`raysweep compare`."""

from collections.abc import Sequence

from orchestrator.cli.arguments import Parser, add_format


def main(argv: Sequence[str]) -> int:
    about = "Compare two runs, config by config. Exits 3 if one is slower, or has stopped working."
    parser = Parser("raysweep compare", about)
    parser.add_argument("old", metavar="OLD")
    parser.add_argument("new", metavar="NEW")
    for flag in ("--minimize", "--maximize"):
        parser.add_argument(flag, metavar="METRIC", help="compare this metric in place of the sweep's own")
    parser.add_argument("--tolerance", metavar="SHARE", help="the bound that `same` proves")
    parser.add_argument("--strict", action="store_true", help="judge by the strict rule")
    parser.add_argument("--fail-if-unclear", action="store_true", help="exit 3 if a config is undecided, too")
    text = "match configs whatever this axis says"
    parser.add_argument("--ignore", metavar="AXIS", action="append", default=[], help=text)
    add_format(parser)
    given = parser.read(argv)

    from orchestrator.analysis.compare import compare
    from orchestrator.analysis.run_data import RunData
    from orchestrator.plan.options import Options
    from orchestrator.store.folder import Folder
    from orchestrator.terminal.comparison import Comparison
    from orchestrator.terminal.text import console, write_for_a_program

    tolerance = Options.checked(tolerance=given.tolerance).tolerance if given.tolerance else None
    old, new = RunData.read(Folder(given.old)), RunData.read(Folder(given.new))
    changes = compare(old, new, given.minimize, given.maximize, tolerance, given.strict, given.ignore)
    comparison = Comparison(old, new, changes)
    if given.format:
        write_for_a_program(comparison.render(given.format))
    else:
        comparison.show(console())
    is_unclear = given.fail_if_unclear and any(change.is_undecided for change in changes)
    return 3 if is_unclear or any(change.is_regression for change in changes) else 0
