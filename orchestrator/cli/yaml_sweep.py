"""Building a `Sweep` from a YAML file."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

from orchestrator.cli import sweep_file, yaml_document
from orchestrator.cli.arguments import NEEDS, split
from orchestrator.cli.yaml_document import YamlNode
from orchestrator.errors import BadInput, Misplaced, unknown
from orchestrator.model import constraint
from orchestrator.model.question import directions
from orchestrator.plan.axes import WORDS, InFile, Text, with_ranges
from orchestrator.plan.definition import Origin, SweepDefinition
from orchestrator.plan.grid import Exclude, Grid, grid, zipped
from orchestrator.plan.options import Options, valid
from orchestrator.strategies import strategy_of
from orchestrator.subjects.command import metrics, reading, result_file
from orchestrator.subjects.command.subject import Command
from orchestrator.subjects.served.load.settings import Load
from orchestrator.subjects.served.settings import NO_RANKS, Server

GOALS = ("minimize", "maximize")
RESULTS = ("results", "results_rows", "results_key")
READING = ("take", "skip", "decimal")
KEYS = (
    *("task", "command", "metrics", "check_output", "grid", "zipped", "exclude", "baseline", *GOALS),
    *("server", "load"),
    *("git", "bisect", "build", "fixed", "with", "cold"),
    *("each", "require", "costs", "units", "labels", "limits", "show", "needs_gpu", *NEEDS),
    *RESULTS,
    *READING,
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
    "tune",
    "largest",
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


def build(written: Mapping[str, YamlNode], path: Path) -> SweepDefinition:
    keys = {key: node for key, node in written.items() if not node.is_null}
    for one, other in (("task", "command"), ("task", "load"), ("command", "load"), GOALS):
        if one in keys and other in keys:
            raise keys[other].error(f"give either {one} or {other}, not both")
    changes: dict[str, Any] = {goal: keys[goal].text(goal) for goal in GOALS if goal in keys}
    base, server_folder = of_client(keys, path.parent), None
    if changes:
        changes = dict.fromkeys([*GOALS, *(f"quick_{goal}" for goal in GOALS)]) | changes
    if "server" in keys:
        changes["server"] = of_server(keys)
    elif base.server and base.origin.python_file:
        server_folder = base.origin.python_file.parent
    configs = base.grid
    if "grid" in keys or "zipped" in keys:
        configs, changes["quick"] = own_grid(keys, path), None
    if "exclude" in keys:
        configs = without(configs, keys["exclude"], path)
    if "baseline" in written:
        given = keys["baseline"].mapping("baseline") if "baseline" in keys else {}
        changes["baseline"] = {axis: value_in(axis, node, path) for axis, node in given.items()} or None
    changes |= question(written)
    if "show" in keys:
        changes["show"] = [node.text("show") for node in keys["show"].items()]
    if "needs_gpu" in keys:
        changes["needs_gpu"] = WORDS.get(keys["needs_gpu"].text("needs_gpu").lower())
        if not isinstance(changes["needs_gpu"], bool):
            raise keys["needs_gpu"].error("needs_gpu is true or false")

    sweep = replace(base, grid=configs, **changes)
    options = environments(keys, path.parent) | (limits(keys["limits"]) if "limits" in keys else {})
    subjects = {"server": "server", "task": "task", "load": "task", "command": "task"}
    places = {role: f"{path}, line {keys[key].line}" for key, role in subjects.items() if key in keys}
    sweep.origin = Origin(base.origin.python_file, path, options, places, server_folder)
    return sweep


def value_in(axis: str, node: YamlNode, path: Path, is_alone: bool = False) -> InFile:
    """Return an axis's value, which gets its type once the subject is known."""
    if isinstance(text := node.value, Text):
        if not text:
            raise node.error(f"a value of {axis!r} is missing; write null, or '' for empty text")
        if len(values := split(text)) > 1:
            raise node.error(f"write {axis}: [{', '.join(values)}] for several values, or put one in quotes")
        if text[0] in "\u201c\u201e\u2018":
            raise node.error(f"{text} has typographic quotes; use ' or \"")
    value = text if isinstance(text, Text) else node.plain()
    return InFile(value, f"{path}, line {node.line}", node.is_null, is_alone)


def columns(node: YamlNode, what: str, path: Path) -> dict[str, Sequence[Any]]:
    found = {}
    for axis, values in node.mapping(what).items():
        if not values.items():
            raise values.error(f"the axis {axis!r} has no values")
        listed = [value_in(axis, item, path, is_alone=item is values) for item in values.items()]
        with values.blamed():
            found[axis] = with_ranges(listed)
    if not found:
        raise node.error(f"{what} names no axis")
    return found


def own_grid(keys: Mapping[str, YamlNode], path: Path) -> Grid:
    result = grid()
    if node := keys.get("grid"):
        if not node.items():
            raise node.error("grid names no axis")
        result = reduce(add, [grid(**columns(part, "grid", path)) for part in node.items()])
    for part in keys["zipped"].items() if "zipped" in keys else ():
        with part.blamed():
            result *= zipped(**columns(part, "zipped", path))
    return result


def without(base: Grid, exclude: YamlNode, path: Path) -> Grid:
    for node in exclude.items():
        for axis in (axis for axis in node.mapping("exclude") if axis not in base.axes()):
            raise node.error(f"exclude works on the axes of the grid: {unknown('axis', axis, base.axes())}")
    return base.where(Exclude([columns(node, "exclude", path) for node in exclude.items()]))


def environments(keys: Mapping[str, YamlNode], folder: Path) -> dict[str, Any]:
    """Return the options that the keys for revisions, packages and caches stand for."""

    def texts(key: str) -> list[str]:
        return [str(node.text(key)) for node in keys[key].items()]

    found: dict[str, Any] = {}
    if "git" in keys:
        found["git"] = ",".join(texts("git"))
    for name in (name for name in ("bisect", "cold") if name in keys):
        with keys[name].blamed():
            found[name] = valid(name, keys[name].text(name))
    if "build" in keys:
        found["build"] = " && ".join(texts("build"))
    if "fixed" in keys:
        found["fixed"] = [str(folder / name) for name in texts("fixed")]
    if "with" in keys:
        found["packages"] = texts("with")
    return found


def question(written: Mapping[str, YamlNode]) -> dict[str, Any]:
    """Return those of the question's keys that the file has. Null drops a study's own."""
    found: dict[str, Any] = {}
    if node := written.get("each"):
        names = (
            name.strip() for item in node.items() if not item.is_null for name in item.text("each").split(",")
        )
        found["each"] = None if node.is_null else list(filter(None, names))
    if node := written.get("require"):
        clauses = [] if node.is_null else [item.text("require") for item in node.items()]
        found["require"] = constraint.joined(clauses) or None
        found["quick_require"] = None
        if clauses:
            with node.blamed():
                constraint.parse(found["require"], may_name_baseline=True)
    for key in ("costs", "units", "labels"):
        if node := written.get(key):
            entries = {} if node.is_null else node.mapping(key)
            found[key] = {name: value.text(name) for name, value in entries.items()}
    if found.get("costs"):
        with written["costs"].blamed():
            directions(found["costs"])
    return found


def of_client(keys: Mapping[str, YamlNode], folder: Path) -> SweepDefinition:
    """Return a sweep of the file's task, command or load."""
    if "server" in keys:  # the hardware is the server's
        if "ranks" in keys:
            raise keys["ranks"].error(NO_RANKS)
        keys = {key: node for key, node in keys.items() if key not in NEEDS}
    if "command" in keys:
        return sweep_file.sweep_of(of_command(keys), grid())
    if "load" in keys:
        refuse_commands_keys(keys, "a load has its own metrics")
        return sweep_file.sweep_of(of_load(keys["load"]), grid())
    return of_task(keys, folder)


def of_server(keys: Mapping[str, YamlNode]) -> Server:
    """The hardware may stand under `server:` or beside it."""
    own = keys["server"].mapping("server", [field.name for field in fields(Server)])
    own = {key: node for key, node in own.items() if not node.is_null}
    if "command" not in own and "url" not in own:
        raise keys["server"].error("server needs a command, or the url at which it already runs")
    for key in NEEDS.keys() & own.keys() & keys.keys():
        raise keys[key].error(f"{key} is given under server too")
    values: dict[str, Any] = {}
    for key, node in (own | {key: keys[key] for key in NEEDS if key in keys}).items():
        if key in ("command", "reset"):
            values[key] = node.command_line(key)
        else:
            values[key] = node.text_or_axis(key) if key in (*NEEDS, "ready", "url") else node.plain()
    return Server(**values)


def of_load(load: YamlNode) -> Load:
    values = {}
    for key, node in load.mapping("load", [field.name for field in fields(Load)]).items():
        if not node.is_null:  # a file's name and a model's stay text, even if they look like a number
            values[key] = (
                node.text_or_axis(key) if key in ("prompts", "trace", "model") else with_axes(node, key)
            )
    return Load(**values)


def with_axes(node: YamlNode, key: str) -> Any:
    """Return a load's value, in which YAML has read each bare {axis} as a mapping."""
    if not isinstance(node.value, dict):
        return node.plain()
    if [item.value for item in node.value.values()] == [""]:
        return node.text_or_axis(key)
    return node.plain() if key == "body" else {name: with_axes(one, name) for name, one in node.value.items()}


def refuse_commands_keys(keys: Mapping[str, YamlNode], why: str) -> None:
    for key in ("metrics", "check_output", *RESULTS, *READING, *NEEDS):
        if key in keys:
            raise keys[key].error(f"{key} is for a command; {why}")


def of_task(keys: Mapping[str, YamlNode], folder: Path) -> SweepDefinition:
    if "task" not in keys:
        raise BadInput(f"it needs {'`load:`, ' if 'server' in keys else ''}`task:` or `command:`")
    refuse_commands_keys(keys, "a task declares or returns that itself")
    with keys["task"].blamed():
        name = keys["task"].text("task")
        return sweep_file.of_function(name, folder) if ":" in name else sweep_file.python_sweep(name, folder)


def of_command(keys: Mapping[str, YamlNode]) -> Command:
    line = keys["command"].command_line("command")
    found = keys["metrics"].mapping("metrics") if "metrics" in keys else {}
    patterns = {name: pattern.text(name) for name, pattern in found.items()}
    for name, pattern in found.items():
        with pattern.blamed():
            metrics.pattern(name, patterns[name])
    needs = {name: keys[name].text_or_axis(name) for name in NEEDS if name in keys}
    checked = keys["check_output"].text("check_output") if "check_output" in keys else None
    return Command(
        line,
        metrics=patterns,
        check_output=checked,
        results=results_of(keys),
        reading=reading_of(keys),
        **needs,
    )


def reading_of(keys: Mapping[str, YamlNode]) -> reading.Reading:
    """`take` is a way, a way for each name, or a list of those."""
    given: dict[str, Any] = {name: keys[name].text(name) for name in READING[1:] if name in keys}
    for node in keys["take"].items() if "take" in keys else ():
        if isinstance(node.value, dict):
            ways = [f"{name}={way.text(name)}" for name, way in node.mapping("take").items()]
        else:
            ways = [node.text("take")]
        given.setdefault("take", []).extend(ways)
    for name, value in given.items():
        with keys[name].blamed():
            reading.wanted(**{name: value})
    return reading.wanted(**given)


def results_of(keys: Mapping[str, YamlNode]) -> result_file.Results | None:
    given = [keys[name] for name in RESULTS if name in keys]
    if not given:
        return None
    source, rows = (keys[name].text(name) if name in keys else None for name in RESULTS[:2])
    fields = (
        [node.text("results_key") for node in keys["results_key"].items()] if "results_key" in keys else None
    )
    with given[-1].blamed():
        return result_file.wanted(source, rows, None if fields is None else ",".join(fields))


def limits(node: YamlNode) -> dict[str, Any]:
    found = {}
    for name, given in node.mapping("limits", LIMITS).items():
        with given.blamed():
            found[name] = valid(name, given.text(name))
    with node.blamed():
        strategy_of(Options.checked(**found))
    return found
