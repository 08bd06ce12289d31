"""Building a `Sweep` from a YAML file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.cli import sweep_file, yaml_document, yaml_server
from orchestrator.cli.arguments import NEEDS
from orchestrator.cli.yaml_document import Misplaced, Node
from orchestrator.cli.yaml_grid import Values, grid_axes, own_grid, without
from orchestrator.command import metrics, result_file
from orchestrator.command.task import WALL_TIME, Command
from orchestrator.errors import BadInput
from orchestrator.model import constraint
from orchestrator.model.question import directions
from orchestrator.plan import packages
from orchestrator.plan.axes import WORDS
from orchestrator.plan.definition import Origin, SweepDefinition
from orchestrator.plan.grid import grid
from orchestrator.plan.options import Options, valid
from orchestrator.serving.served import with_server

GOALS = ("minimize", "maximize")
RESULTS = ("results", "results_rows", "results_key")
KEYS = (
    *("task", "command", "metrics", "check_output", "grid", "zipped", "exclude", "baseline", *GOALS),
    *("server", "load"),
    *("git", "bisect", "build", "fixed", "with"),
    *("require", "costs", "units", "limits", "show", "needs_gpu", *NEEDS),
    *RESULTS,
)
LIMITS = (
    "timeout",
    "max_parallel",
    "repeats",
    "max_repeats",
    "budget",
    "precision",
    "tolerance",
    "sample",
    "search",
    "seed",
    "strict",
    "best",
    "fail_if_slower",
    "fail_if_unclear",
)


def from_yaml(path: Path) -> SweepDefinition:
    try:
        return build(yaml_document.read(path).mapping("a sweep", KEYS), path)
    except BadInput as error:
        joint = ", " if isinstance(error, Misplaced) else ": "
        raise BadInput(f"{path}{joint}{error}") from error


def build(written: Mapping[str, Node], path: Path) -> SweepDefinition:
    keys = {key: node for key, node in written.items() if not node.is_null}
    for one, other in (("task", "command"), ("task", "load"), ("command", "load"), GOALS):
        if one in keys and other in keys:
            raise keys[other].error(f"give either {one} or {other}, not both")
    changes: dict[str, Any] = {goal: keys[goal].text(goal) for goal in GOALS if goal in keys}
    base = of_client(keys, path.parent, changes)
    if "server" in keys:
        base.task = yaml_server.served(keys, base.task, path.parent)
    if changes:
        changes = dict.fromkeys(GOALS) | changes

    options = environments(keys, path.parent)
    values, configs = Values(base.task, packages.axes_in(options.get("packages", ()))), base.grid
    if "grid" in keys or "zipped" in keys:
        configs, changes["quick"] = own_grid(keys, values), None
    if "exclude" in keys:
        configs = without(configs, keys["exclude"], values)
    if "baseline" in written:
        given = keys["baseline"].mapping("baseline") if "baseline" in keys else {}
        changes["baseline"] = {axis: values.one(axis, node) for axis, node in given.items()} or None
    changes |= question(written)
    if "show" in keys:
        changes["show"] = [node.text("show") for node in keys["show"].items()]
    if "needs_gpu" in keys:
        changes["needs_gpu"] = WORDS.get(keys["needs_gpu"].text("needs_gpu").lower())
        if not isinstance(changes["needs_gpu"], bool):
            raise keys["needs_gpu"].error("needs_gpu is true or false")

    sweep = replace(base, grid=configs, **changes)
    options |= limits(keys["limits"]) if "limits" in keys else {}
    sweep.origin = Origin(base.origin.python_file, path, options)
    return with_server(sweep)


def environments(keys: Mapping[str, Node], folder: Path) -> dict[str, Any]:
    """Return the options that the keys for revisions and packages stand for."""

    def texts(key: str) -> list[str]:
        return [str(node.text(key)) for node in keys[key].items()]

    found: dict[str, Any] = {}
    if "git" in keys:
        found["git"] = ",".join(texts("git"))
    if "bisect" in keys:
        with keys["bisect"].blamed():
            found["bisect"] = valid("bisect", keys["bisect"].text("bisect"))
    if "build" in keys:
        found["build"] = " && ".join(texts("build"))
    if "fixed" in keys:
        found["fixed"] = [str(folder / name) for name in texts("fixed")]
    if "with" in keys:
        found["packages"] = texts("with")
    return found


def question(written: Mapping[str, Node]) -> dict[str, Any]:
    """Return `require`, `costs` and `units`, where the file has them. Null drops a study's own."""
    found: dict[str, Any] = {}
    if node := written.get("require"):
        clauses = [] if node.is_null else [item.text("require") for item in node.items()]
        found["require"] = constraint.joined(clauses) or None
        found["quick_require"] = None
        if clauses:
            with node.blamed():
                constraint.parse(found["require"], may_name_baseline=True)
    for key in ("costs", "units"):
        if node := written.get(key):
            entries = {} if node.is_null else node.mapping(key)
            found[key] = {name: value.text(name) for name, value in entries.items()}
    if found.get("costs"):
        with written["costs"].blamed():
            directions(found["costs"])
    return found


def of_client(keys: Mapping[str, Node], folder: Path, goal: Mapping[str, str]) -> SweepDefinition:
    """Return a sweep of the file's task, command or load, without its server."""
    has_server = "server" in keys
    if has_server:  # the hardware is the server's
        keys = {key: node for key, node in keys.items() if key not in NEEDS}
    if "command" in keys:
        return of_command(keys, folder, goal)
    if "load" in keys:
        if not has_server:
            raise keys["load"].error("a load needs a server to send its requests to; add `server:`")
        refuse_commands_keys(keys, "a load has its own metrics")
        return sweep_file.sweep_of(yaml_server.load(keys), grid())
    return of_task(keys, folder)


def refuse_commands_keys(keys: Mapping[str, Node], why: str) -> None:
    for key in ("metrics", "check_output", *RESULTS, *NEEDS):
        if key in keys:
            raise keys[key].error(f"{key} is for a command; {why}")


def of_task(keys: Mapping[str, Node], folder: Path) -> SweepDefinition:
    if "task" not in keys:
        raise BadInput(f"it needs {'`load:`, ' if 'server' in keys else ''}`task:` or `command:`")
    refuse_commands_keys(keys, "a task declares or returns that itself")
    with keys["task"].blamed():
        name = keys["task"].text("task")
        return sweep_file.of_function(name, folder) if ":" in name else sweep_file.python_sweep(name, folder)


def of_command(keys: Mapping[str, Node], folder: Path, goal: Mapping[str, str]) -> SweepDefinition:
    node = keys["command"]
    line = node.command_line("command")
    found = keys["metrics"].mapping("metrics") if "metrics" in keys else {}
    patterns = {name: pattern.text(name) for name, pattern in found.items()}
    for name, pattern in found.items():
        with pattern.blamed():
            metrics.pattern(name, patterns[name])
    needs = {name: keys[name].text_or_axis(name) for name in NEEDS if name in keys}
    checked = keys["check_output"].text("check_output") if "check_output" in keys else None
    results = results_of(keys)
    with node.blamed():
        objective = next(iter(goal.values()), None)
        command = Command(line, folder, patterns, objective, needs, checked, *grid_axes(keys), results)
    return sweep_file.sweep_of(command, grid(), minimize=WALL_TIME)


def results_of(keys: Mapping[str, Node]) -> result_file.Results | None:
    given = [keys[name] for name in RESULTS if name in keys]
    if not given:
        return None
    source, rows = (keys[name].text(name) if name in keys else None for name in RESULTS[:2])
    fields = (
        [node.text("results_key") for node in keys["results_key"].items()] if "results_key" in keys else None
    )
    with given[-1].blamed():
        return result_file.wanted(source, rows, None if fields is None else ",".join(fields))


def limits(node: Node) -> dict[str, Any]:
    found = {}
    for name, given in node.mapping("limits", LIMITS).items():
        with given.blamed():
            found[name] = valid(name, given.text(name))
    with node.blamed():
        Options.checked(**found)
    return found
