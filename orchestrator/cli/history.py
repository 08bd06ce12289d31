"""`raysweep history`."""

from collections.abc import Sequence

from orchestrator.cli.arguments import Parser
from orchestrator.errors import BadInput
from orchestrator.files import local_path


def main(argv: Sequence[str]) -> int:
    parser = Parser(
        "raysweep history", "Follow each config over runs or commits: what broke, and its proven steps."
    )
    parser.add_argument("folders", metavar="DIR", nargs="+")
    for flag in ("--minimize", "--maximize"):
        parser.add_argument(flag, metavar="METRIC", help="follow this metric in place of the sweep's own")
    parser.add_argument("--out", metavar="FILE", default="history.html", help="(default: history.html)")
    text = "match configs whatever this axis says"
    parser.add_argument("--ignore", metavar="AXIS", action="append", default=[], help=text)
    given = parser.read(argv)

    from orchestrator.analysis.history import history
    from orchestrator.analysis.run_data import RunData
    from orchestrator.report.history import write
    from orchestrator.store.folder import Folder
    from orchestrator.terminal.text import console, say, say_wrapped

    paths = dict.fromkeys(Folder(name).path.resolve() for name in given.folders)
    found = history(
        [RunData.read(Folder(path)) for path in paths], given.minimize, given.maximize, given.ignore
    )
    out, target = console(), local_path(given.out)
    try:
        write(found, target)
    except OSError as error:
        raise BadInput(f"cannot write {target}: {error.strerror}; --out names another file") from None
    for timeline in found.timelines:
        if events := timeline.events(found.say):
            say_wrapped(out, f"{timeline.name}: {' '.join(events)}")
    say(out, f"Page: {target}")
    say_wrapped(out, f"\n{found.headline}.", "bold")
    return 0
