"""`raysweep cmd`."""

from collections.abc import Iterable, Sequence
from typing import Any

from orchestrator.cli import run
from orchestrator.cli.arguments import NEEDS, Parser, overrides
from orchestrator.cli.sweep_file import sweep_of
from orchestrator.errors import BadInput
from orchestrator.plan.axes import Text
from orchestrator.plan.definition import SweepDefinition
from orchestrator.plan.grid import grid
from orchestrator.subjects.served.settings import SCHEMES, Server


def main(argv: Sequence[str]) -> int:
    return run.start(*read(argv))


def read(argv: Sequence[str]) -> tuple[SweepDefinition, dict[str, Any]]:
    """Return the sweep, and the other arguments."""
    about = "Sweep a command. Its metrics are wall_s, its JSON or its --results, and each --metric."
    parser = Parser("raysweep cmd", about, "raysweep cmd 'PROGRAM ... {AXIS} ...' AXIS=V1,V2 ... [options]")
    parser.add_argument("line", metavar="COMMAND", help="in quotes; it runs without a shell")
    add_options(parser)
    given = vars(parser.read(argv))
    return command_sweep(given.pop("line"), given), given


def add_options(parser: Parser) -> None:
    own = parser.add_argument_group("the command")
    text = r"read a metric from the output, such as 'ms=took (\S+) ms'"
    own.add_argument("--metric", metavar="NAME=PATTERN", action="append", default=[], help=text)
    text = "read the metrics from this JSON, JSON Lines or CSV; each case in it is a workload"
    own.add_argument("--results", metavar="stdout|FILE", help=text)
    text = "for a tool that is not known: where in its JSON the rows are, such as data.runs"
    own.add_argument("--results-rows", metavar="PATH", help=text)
    own.add_argument("--results-key", metavar="FIELD,...", help="and the fields that name a row's case")
    text = "what to make of several matches or rows: median, mean, p95, min, max, sum or last"
    own.add_argument("--take", metavar="HOW|NAME=HOW", action="append", default=[], help=text)
    own.add_argument("--skip", metavar="N", help="first drop this many, such as the steps that warm up")
    own.add_argument("--decimal", metavar="point|comma", help="the decimal mark, for numbers such as 1,500")
    text = "compare each config with the one that has this value"
    own.add_argument("--baseline", metavar="AXIS=VALUE", action="append", default=[], help=text)
    text = "compare this file, or stdout, with the baseline's; a config that differs is `wrong`"
    own.add_argument("--check-output", metavar="stdout|FILE", help=text)
    goal = own.add_mutually_exclusive_group()
    goal.add_argument(
        "--minimize",
        metavar="METRIC",
        help="the metric that decides (default: the main one in --results, or without that wall_s)",
    )
    goal.add_argument("--maximize", metavar="METRIC", help="the same, if more is better")
    text = "state this metric beside the winner, such as kl=lower or accuracy=higher"
    own.add_argument("--costs", metavar="METRIC=BETTER", action="append", default=[], help=text)
    own.add_argument("--units", metavar="METRIC=UNIT", action="append", default=[], help="a metric's unit")
    text = "plain words for a metric or an axis; {} stands for the axis's value"
    own.add_argument("--labels", metavar="NAME=WORDS", action="append", default=[], help=text)
    for name, (title, text) in NEEDS.items():
        own.add_argument(f"--{name}", metavar=title, help=text)
    served = parser.add_argument_group("a server, which the command is the client of")
    text = "started for each repeat, on {trial__port}; or the address of one that already runs"
    served.add_argument("--server", metavar="COMMAND|URL", help=text)
    served.add_argument("--ready", metavar="PATH|TEXT", help="shows that it is ready (default: /health)")
    served.add_argument("--reset", metavar="PATH|COMMAND", help="clears its caches between two loads")
    run.add_options(parser)


def command_sweep(line: str, given: dict[str, Any]) -> SweepDefinition:
    """Return the sweep of a command. The arguments that went into it are taken out of `given`."""
    from orchestrator.subjects.command import reading, result_file
    from orchestrator.subjects.command.subject import Command

    hardware = {name: text for name in NEEDS if (text := given.pop(name)) is not None}
    keys = {name: text for name in ("ready", "reset") if (text := given.pop(name)) is not None}
    server = None
    if (serving := given.pop("server")) is not None:  # the hardware is then the server's
        keys["url" if serving.startswith(SCHEMES) else "command"] = serving
        server = Server(**keys, **{name: hardware.pop(name) for name in hardware.keys() - {"ranks"}})
    elif keys:
        raise BadInput(f"--{min(keys)} is for a server; add --server")
    command = Command(
        line,
        metrics=pairs("--metric", given.pop("metric")),
        check_output=given.pop("check_output"),
        results=result_file.wanted(*map(given.pop, ("results", "results_rows", "results_key"))),
        reading=reading.wanted(*map(given.pop, ("take", "skip", "decimal"))),
        **hardware,
    )
    baseline = {axis: Text(text) for axis, text in pairs("--baseline", given.pop("baseline")).items()}
    return sweep_of(
        command,
        grid(**overrides(given.pop("axes"))),
        server=server,
        baseline=baseline or None,
        minimize=given.pop("minimize"),
        maximize=given.pop("maximize"),
        costs=pairs("--costs", given.pop("costs")),
        units=pairs("--units", given.pop("units")),
        labels=pairs("--labels", given.pop("labels")),
    )


def pairs(flag: str, arguments: Iterable[str]) -> dict[str, str]:
    found = {}
    for argument in arguments:
        name, equals, text = argument.partition("=")
        if not equals or not name.replace(".", "_").isidentifier():
            raise BadInput(f"{flag} {argument!r} must begin with a name and '='")
        if name in found:
            raise BadInput(f"{flag} gives {name!r} twice")
        found[name] = text
    return found
