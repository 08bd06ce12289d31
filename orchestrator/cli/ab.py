"""`raysweep ab`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from orchestrator.cli import cmd, run
from orchestrator.cli.arguments import NEEDS, Parser
from orchestrator.errors import BadInput
from orchestrator.model import placeholders
from orchestrator.model.plan import VARIANT
from orchestrator.plan.definition import SweepDefinition
from orchestrator.plan.grid import grid


def main(argv: Sequence[str]) -> int:
    return run.start(*read(argv))


def read(argv: Sequence[str]) -> tuple[SweepDefinition, dict[str, Any]]:
    """Return the sweep, and the other arguments."""
    about = "Compare commands with the first. Each is in quotes, and runs without a shell."
    about += " Every call measures afresh, and its --precision is 0.1 by default."
    parser = Parser("raysweep ab", about, "raysweep ab 'COMMAND' 'COMMAND' ... [AXIS=V1,V2 ...] [options]")
    cmd.add_options(parser)
    given = vars(parser.read(argv))

    from orchestrator.subjects.command.variants import Variants

    lines, given["axes"] = commands_and_axes(given)
    for name in ("baseline", "git", "bisect"):
        if given.get(name):
            raise BadInput(f"ab compares commands with the first; for --{name}, use `raysweep cmd`")
    may_repeat = not (given.get("cold") or given["ranks"] or given["server"])
    sweep = cmd.command_sweep(lines[0], given)
    commands = {}
    for index, line in enumerate(lines):  # a command may be compared with itself, to see the noise
        copies = lines[:index].count(line)
        commands[f"{line} #{copies + 1}" if copies else line] = replace(sweep.task, line=line)
    sweep.task, sweep.baseline = Variants(commands, may_repeat), {VARIANT: lines[0]}
    sweep.grid *= grid(**{VARIANT: list(commands)})
    sweep.origin = replace(sweep.origin, is_one_off=True)
    return sweep, given


def commands_and_axes(given: dict[str, Any]) -> tuple[list[str], list[str]]:
    """Tell the arguments apart. `N=1 make` is a command, unless something names `{N}`."""
    arguments: list[str] = given["axes"]
    templates = [given["server"] or "", *given.get("packages", ())]
    hardware = [placeholders.alone(given[name] or "") or given[name] for name in NEEDS]

    def is_axis(argument: str) -> bool:
        name, equals, _ = argument.partition("=")
        naming = re.compile(rf"(?<![${{])\{{{re.escape(name)}(\}}|\.\.\.\}}|\?)")
        others = [*templates, *(other for other in arguments if other != argument)]
        return bool(equals) and (name in hardware or any(map(naming.search, others)))

    lines = [argument for argument in arguments if not is_axis(argument)]
    for line in lines:
        if stray := re.fullmatch(rf"({placeholders.NAME})=\S*", line):
            raise BadInput(f"{line!r} is no command, and no command names {{{stray[1]}}} as an axis")
    if any(f"{{{VARIANT}}}" in line for line in lines):
        raise BadInput(f"{VARIANT} is the axis of the commands themselves; give yours another name")
    if len(lines) < 2:
        raise BadInput("give two or more commands, each in quotes, as in raysweep ab 'gzip -c x' 'xz -c x'")
    return lines, list(filter(is_axis, arguments))
