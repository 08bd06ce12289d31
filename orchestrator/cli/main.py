"""Choosing the command, and turning its outcome into an exit status."""

import atexit
import gc
import importlib
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from orchestrator.cli import command_time
from orchestrator.cli.arguments import expand_files
from orchestrator.cluster.quick_imports import do_without_tables
from orchestrator.errors import INTERRUPTED, INTERRUPTED_STATUS, BadInput, SweepStopped, unknown
from orchestrator.model.secrets import Secrets, secrets_in
from orchestrator.plan.definition import SweepDefinition
from orchestrator.version import VERSION

COMMANDS = {
    "ab": "say which of some commands is faster",
    "run": "run a sweep, or finish it",
    "cmd": "sweep any command, such as your own benchmark script",
    "show": "print a run's results, or follow it while it runs; or list a folder of runs",
    "stop": "end a running sweep, as Ctrl-C would",
    "logs": "print what a config's trials printed",
    "report": "rebuild a run's report.html, and export its plots",
    "compare": "compare two runs; exits 3 on a regression",
    "history": "plot each config over runs or commits, and mark its steps",
    "explain": "say why a config differs from its baseline, with the profiler",
    "cache": "list or clear this machine's checkouts and packages",
    "doctor": "check this machine and its cluster for what would disturb a measurement",
}
WITHOUT_USERS_CODE = ("ab", "cmd", "show", "stop", "logs", "report", "compare", "history")
RARELY = 200_000  # new objects between two collections; imports and tables make many, and free few
HELP = "\n".join(
    [
        "usage: raysweep COMMAND ...\n\nWhich configuration is really faster on my GPUs?\n",
        *(f"  {name:9}{text}" for name, text in COMMANDS.items()),
        "\n`raysweep COMMAND --help` lists a command's options.",
    ]
)


def main(argv: Sequence[str] | None = None) -> int:
    command_time.is_whole_process = argv is None
    name, *arguments = (sys.argv[1:] if argv is None else argv) or [""]
    if name in ("", "-h", "--help", "--version"):
        print(f"raysweep {VERSION}" if name == "--version" else HELP)
        return 0 if name else 2

    def command() -> int:
        if name not in COMMANDS:
            raise unknown("command", name, COMMANDS)
        if argv is None and name in WITHOUT_USERS_CODE:  # the process is this command's alone
            gc.set_threshold(RARELY)
            do_without_tables()
        return int(importlib.import_module(f"orchestrator.cli.{name}").main(expand_files(arguments)))

    return exit_status(command)


def run_sweep(sweep: SweepDefinition, argv: Sequence[str] | None) -> int:
    from orchestrator.cli import run

    command_time.is_whole_process = argv is None
    return exit_status(lambda: run.main(expand_files(sys.argv[1:] if argv is None else argv), sweep))


def exit_status(command: Callable[[], int]) -> int:
    atexit.register(gc.freeze)  # or Python's exit would spend half a second on taking libraries apart
    try:
        status = command()
        sys.stdout.flush()
        return status
    except (BadInput, SweepStopped) as error:
        from orchestrator.cluster.launched import missing_module_hint
        from orchestrator.trial import loading

        if loading.importing:
            raise
        known = Secrets(os.environ.items())
        known.add(secrets_in(shlex.join(sys.argv)))
        print(f"raysweep: {known.mask_output(str(error))}", file=sys.stderr)
        if hint := missing_module_hint(str(error)):
            print(hint, file=sys.stderr)
        return 2 if isinstance(error, BadInput) else 1
    except KeyboardInterrupt as interrupt:
        with suppress(OSError):  # the terminal has closed
            print(str(interrupt) or INTERRUPTED, file=sys.stderr)
        return INTERRUPTED_STATUS
    except BrokenPipeError:  # `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
