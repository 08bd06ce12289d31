"""`raysweep cmd`."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from orchestrator.cli import run
from orchestrator.cli.arguments import NEEDS, Parser, overrides
from orchestrator.cli.sweep_file import sweep_of
from orchestrator.errors import BadInput
from orchestrator.model.task import declared
from orchestrator.plan.definition import SweepDefinition
from orchestrator.plan.grid import grid
from orchestrator.serving.server import Server


def main(argv: Sequence[str]) -> int:
    return run.start(*read(argv))


def read(argv: Sequence[str]) -> tuple[SweepDefinition, dict[str, Any]]:
    """Return the sweep, and the other arguments."""
    about = "Sweep a command. Its metrics are wall_s, its JSON or its --results, and each --metric."
    parser = Parser("raysweep cmd", about, "raysweep cmd 'PROGRAM ... {AXIS} ...' AXIS=V1,V2 ... [options]")
    parser.add_argument("line", metavar="COMMAND", help="in quotes; it runs without a shell")
    own = parser.add_argument_group("the command")
    text = r"read a metric from the output, such as 'ms=took (\S+) ms'"
    own.add_argument("--metric", metavar="NAME=PATTERN", action="append", default=[], help=text)
    text = "read the metrics from this JSON, JSON Lines or CSV; each case in it is a workload"
    own.add_argument("--results", metavar="stdout|FILE", help=text)
    text = "for a tool that is not known: where in its JSON the rows are, such as data.runs"
    own.add_argument("--results-rows", metavar="PATH", help=text)
    own.add_argument("--results-key", metavar="FIELD,...", help="and the fields that name a row's case")
    text = "compare each config with the one that has this value"
    own.add_argument("--baseline", metavar="AXIS=VALUE", action="append", default=[], help=text)
    text = "compare this file, or stdout, with the baseline's; a config that differs is `wrong`"
    own.add_argument("--check-output", metavar="stdout|FILE", help=text)
    goal = own.add_mutually_exclusive_group()
    goal.add_argument(
        "--minimize",
        metavar="METRIC",
        help="the metric that decides (default: the main one in --results, or wall_s)",
    )
    goal.add_argument("--maximize", metavar="METRIC", help="the same, if more is better")
    text = "state this metric beside the winner, such as kl=lower or accuracy=higher"
    own.add_argument("--costs", metavar="METRIC=BETTER", action="append", default=[], help=text)
    own.add_argument("--units", metavar="METRIC=UNIT", action="append", default=[], help="a metric's unit")
    for name, (title, text) in NEEDS.items():
        own.add_argument(f"--{name}", metavar=title, help=text)
    served = parser.add_argument_group("a server, which the command is the client of")
    served.add_argument("--server", metavar="COMMAND", help="started for each repeat, on {trial__port}")
    served.add_argument("--ready", metavar="PATH|TEXT", help="shows that it is ready (default: /health)")
    served.add_argument("--reset", metavar="PATH|COMMAND", help="clears its caches between two loads")
    run.add_options(parser)
    given = vars(parser.read(argv))

    from orchestrator.command import result_file
    from orchestrator.command.task import WALL_TIME, Command
    from orchestrator.serving.served import reader_of

    maximize = given.pop("maximize")
    minimize = given.pop("minimize")
    needs = {name: text for name in NEEDS if (text := given.pop(name)) is not None}
    patterns = pairs("--metric", given.pop("metric"))
    command = Command(
        given.pop("line"),
        Path.cwd(),
        patterns,
        minimize or maximize,
        {} if given["server"] else needs,
        given.pop("check_output"),
        overrides(given["axes"]),
        results=result_file.wanted(*map(given.pop, ("results", "results_rows", "results_key"))),
    )
    task = with_given_server(command, needs, given)
    axes = run.axis_values(task, given.pop("axes"), given.get("packages", ()))
    if missing := [axis for axis in [*command.axes, *(declared(task).server_axes or ())] if axis not in axes]:
        raise BadInput(
            f"{{{missing[0]}}} has no values; add {missing[0]}=V1,V2, or write {{{{{missing[0]}}}}} for text"
        )
    baseline = {}
    for axis, text in pairs("--baseline", given.pop("baseline")).items():
        reader = reader_of(task, axis)
        reader = reader if isinstance(reader, Command) else command
        is_only_a_version = axis in axes and axis not in reader.axes
        baseline[axis] = text if is_only_a_version else reader.value(axis, text)
    sweep = sweep_of(
        task,
        grid(**axes),
        baseline=baseline or None,
        minimize=minimize or (None if maximize else WALL_TIME),
        maximize=maximize,
        costs=pairs("--costs", given.pop("costs")),
        units=pairs("--units", given.pop("units")),
    )
    return sweep, given


def with_given_server(client: Callable[..., Any], needs: dict[str, Any], given: dict[str, Any]) -> Any:
    """Return the task: the command, with the server that the flags give, if any."""
    from orchestrator.serving.served import NO_RANKS, Served

    line = given.pop("server")
    keys = {name: text for name in ("ready", "reset") if (text := given.pop(name)) is not None}
    if line is None and keys:
        raise BadInput(f"--{min(keys)} is for a server; add --server")
    if line is None:
        return client
    if "ranks" in needs:
        raise BadInput(NO_RANKS)
    return Served(Server(line, **keys, **needs), client, Path.cwd(), overrides(given["axes"]))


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
