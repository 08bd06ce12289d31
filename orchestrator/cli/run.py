"""`raysweep run`, and `python sweep.py`."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.cli import command_time
from orchestrator.cli.arguments import Parser, add_format, overrides
from orchestrator.cli.sweep_file import find, python_sweep
from orchestrator.model.constraint import joined
from orchestrator.plan.definition import SweepDefinition
from orchestrator.plan.options import FIELDS, Options, flag, over

MOST_ROWS = 40
CONSTRAINTS = ("require", "where")  # these flags can be given several times, and then all must hold


def add_options(parser: Parser) -> None:
    parser.add_argument(
        "axes", nargs="*", metavar="AXIS=V1,V2", help="an axis and its values, which replace any others"
    )
    for name, field in FIELDS.items():
        if not (text := field.metadata.get("help")):
            continue
        text += f" (default: {field.default})" if type(field.default) in (int, float) else ""
        takes = field.metadata["takes"]
        how: dict[str, Any] = {
            "metavar": takes,
            "action": "append" if field.default == () or name in (*CONSTRAINTS, "each") else "store",
        }
        how = how if takes else {"action": "store_true"}
        parser.add_argument(flag(name), dest=name, default=argparse.SUPPRESS, help=text, **how)
    parser.add_argument("--debug", action="store_true", help="run the first config in this process")
    add_format(parser)
    parser.epilog = "@FILE stands for the arguments in that file."


def main(argv: Sequence[str], sweep: SweepDefinition | None = None) -> int:
    return start(*read(argv, sweep))


def read(argv: Sequence[str], sweep: SweepDefinition | None = None) -> tuple[SweepDefinition, dict[str, Any]]:
    """Return the sweep, and the other arguments."""
    prog = f"python {sys.argv[0]}" if sweep else "raysweep run"
    about = "Run a sweep. The same command again resumes it."
    parser = Parser(prog, about, f"{prog} {'' if sweep else 'SWEEP '}[AXIS=V1,V2 ...] [options]")
    if not sweep:
        parser.add_argument(
            "sweep", metavar="SWEEP", help="a Python or YAML file, or the name of a bundled study"
        )
    add_options(parser)
    given = vars(parser.read(argv))

    sweep = sweep or load_sweep(given.pop("sweep"))
    given["overrides"] = overrides(given.pop("axes"))
    return sweep, given


def load_sweep(name: str) -> SweepDefinition:
    if (path := find(name, Path())).suffix.lower() in (".yaml", ".yml"):
        from orchestrator.cli.yaml_sweep import from_yaml

        return from_yaml(path)
    return python_sweep(name)


def options_of(sweep: SweepDefinition, given: dict[str, Any]) -> Options:
    values = {name: value for name, value in given.items() if name not in ("debug", "format")}
    values |= {name: joined(given[name]) for name in CONSTRAINTS if name in given}
    values |= {"each": ",".join(given["each"])} if "each" in given else {}
    return Options.checked(**over(sweep.origin.limits, values))


def start(sweep: SweepDefinition, given: dict[str, Any]) -> int:
    options = options_of(sweep, given)
    if given["debug"]:
        from orchestrator.driver.debug import debug

        return debug(sweep, options)
    return execute(sweep, options, given["format"])


def execute(sweep: SweepDefinition, options: Options, format_name: str | None = None) -> int:
    from orchestrator.analysis.conclude import conclude
    from orchestrator.cli.outcome import exit_status, gate_failure
    from orchestrator.cluster.launched import fetch_command, missing_module_hint
    from orchestrator.driver.session import open_session, run
    from orchestrator.terminal import brief, formats, results
    from orchestrator.terminal.text import console, say, say_wrapped, write_for_a_program

    out = console()
    if options.dry_run:
        run_data, notes = open_session(sweep, options).preview()
        results.preview(out, run_data, MOST_ROWS)
        for note in notes:
            say(out, note)
        return 0
    run_data = run(sweep, replace(options, spent_s=command_time.seconds()) if options.tune else options)
    conclusion, failure = conclude(run_data), gate_failure(run_data, options)
    if format_name:
        write_for_a_program(formats.render(run_data, format_name, (), None, conclusion, failure))
        return exit_status(run_data, conclusion, options)
    if run_data.plan.is_ab:
        brief.show(out, run_data, conclusion)
        if failure:
            say_wrapped(out, failure, "red")
        return exit_status(run_data, conclusion, options)
    results.details(out, run_data, limit=MOST_ROWS)
    if hint := missing_module_hint("\n".join(result.error or "" for result in run_data.results)):
        say(out, f"\n{hint}")
    say(out, f"\nResults: {run_data.folder.path}")
    if run_data.folder.report.exists():
        say(out, f"Report: {run_data.folder.report}")
    if fetch := fetch_command(run_data.folder.path):
        say(out, f"To bring them to your own machine: {fetch}")
    results.answer(out, run_data, conclusion, is_cut=True)
    if failure:
        say_wrapped(out, failure, "red")
    return exit_status(run_data, conclusion, options)
