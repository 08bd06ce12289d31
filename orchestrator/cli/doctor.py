"""`raysweep doctor`."""

from collections.abc import Iterator, Sequence

from orchestrator.cli.arguments import Parser
from orchestrator.doctor.finding import Diagnosis, Section
from orchestrator.errors import BadInput

STYLES = {"ok": "green", "note": "cyan", "warn": "bold yellow"}


def main(argv: Sequence[str]) -> int:
    about = "Check this machine and its cluster. Exits 1 if something would disturb a measurement."
    parser = Parser("raysweep doctor", about)
    parser.add_argument("--address", metavar="HOST:PORT", help="Ray cluster to check, or 'local' for none")
    address = parser.read(argv).address

    from rich.text import Text

    from orchestrator.terminal.text import clean, console, say

    out, warnings = console(), 0
    for title, findings in sections(address):
        say(out, title, "bold")
        for level, text, remedy in findings:
            out.print(Text.assemble((f"  {level:6}", STYLES[level]), clean(text)), soft_wrap=True)
            if remedy:
                say(out, f"        Remedy: {remedy}")
            warnings += level == "warn"
    return int(warnings > 0)


def sections(address: str | None) -> Iterator[Section]:
    from orchestrator.doctor import cluster, machine

    yield "This machine", machine.examine()
    yield "Bundled studies", list(studies())
    yield from cluster.examine(address)


def studies() -> Iterator[Diagnosis]:
    from orchestrator.cli.sweep_file import bundled, python_sweep
    from orchestrator.doctor.software import lacking, version
    from orchestrator.driver.job import expand
    from orchestrator.model.installation import extra_in, setup_command
    from orchestrator.model.task import declared
    from orchestrator.plan.options import Options

    for name, file in bundled().items():
        setup = ""
        try:
            sweep = python_sweep(str(file))
            setup = declared(sweep.task).setup or ""
            expand(sweep, Options.checked(quick=True), name)
        except BadInput as error:
            yield Diagnosis("note", f"{name}: {error}", setup_command(setup) or "reinstall raysweep")
            continue
        extra = extra_in(setup)
        if extra and version("raysweep") and lacking(extra):
            yield Diagnosis("note", f"{name} lacks its libraries", setup_command(setup))
        else:
            yield Diagnosis("ok", name)
