"""`Subject`: what a sweep tests. The kinds of it are in `subjects`, and nothing else tells them apart."""

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.errors import BadInput, unknown
from orchestrator.model import placeholders, variables
from orchestrator.model.config import Config
from orchestrator.model.needs import Environment, Resources
from orchestrator.model.plan import Plan
from orchestrator.model.task import Declaration, as_list
from orchestrator.model.values import is_positive
from orchestrator.plan.axes import Axis
from orchestrator.plan.source import IsRevised, Source


@dataclass(frozen=True)
class GridAxes:
    """What a subject needs to know of its sweep's grid."""

    texts: Mapping[str, Sequence[Sequence[str]]]  # for each axis, the values that were typed together
    optional: Collection[str] = ()  # the axes that some part of the grid lacks


class Subject(ABC):
    """A function, a command, or a server with its client."""

    name: str
    axes: list[Axis]
    function: Callable[..., Any]  # what a trial's process calls
    declaration: Declaration  # what that process needs
    program: str | None = None  # the outside program that `function` runs, if any
    words: tuple[str, ...] = ()  # that program and its arguments, with the axes unfilled
    assigned: tuple[str, ...] = ()  # the values of the variables that its line sets
    rank_axis: str | None = None  # the axis that sets the number of ranks, if that was declared
    shared_file: str | None = None  # one that its trials all write and read, so that they must take turns
    takes_any = False  # whether `function` takes arguments of any name
    setup: "SetUp | None" = None

    @abstractmethod
    def pack(self, plan: Plan, configs: Collection[Config], is_revised: IsRevised) -> Source:
        """Return its code, as it travels to workers and as a resume compares it."""

    @abstractmethod
    def files(self, config: Config, is_revised: IsRevised) -> Collection[Path]:
        """Return the paths that a config's values name, which need not exist, and the code behind them."""

    @property
    def why_one_at_a_time(self) -> str | None:
        return self.shared_file and f"{self.shared_file} is not under {{trial__dir}}"

    def declare(self, plan: Plan) -> Plan:
        """Return the plan with what the subject knows, such as its metrics and the one to rank by."""
        return plan

    def arguments(self, config: Config) -> Config:
        """Return what `function` is called with."""
        return {axis.name: config[axis.name] for axis in self.axes if axis.name in config}

    def normalize(self, config: Config) -> Config:
        """Return a config's canonical form. Raise `ValueError` to refuse the sweep."""
        normalize = self.declaration.normalize
        return normalize(config) if normalize else config

    def resources(self, config: Config) -> Resources:
        """Return the hardware that a config asks for."""

        def count(name: str, least: int, expected: str = "a whole number from 1") -> Any:
            is_optional = name != "gpus"
            return self._declared(
                name,
                config,
                expected,
                lambda n: (type(n) is int and n >= least) or (n is None and is_optional),
            )

        gpus = count("gpus", 0, "a whole number, since trials share no GPU")
        accelerator = self._declared(
            "accelerator", config, "a name", lambda name: isinstance(name, str | None)
        )
        held = Resources(gpus, count("cpus", 1), accelerator if gpus else None, ranks=count("ranks", 1))
        return replace(held, takes_all_cores=self.declaration.takes_all_cores)

    def environment(self, config: Config, requirements: Sequence[str] = ()) -> Environment:
        """Return the process that a config runs in. `requirements` come on top of its own packages."""
        python = self._declared("python", config, "a path", lambda p: isinstance(p, str | os.PathLike | None))
        fork = self._declared("fork", config, "True or False", lambda wanted: isinstance(wanted, bool))
        preload = self._declared("preload", config, "a list of modules", is_texts)
        wanted = [
            *as_list(self._declared("packages", config, "a list of requirements", is_texts)),
            *requirements,
        ]
        env = sorted(self.variables(config).items())
        for name, text in env:
            if not name or "=" in name or "\0" in name + text:
                raise BadInput(f"the task's env= cannot set {name!r}: that is no valid environment variable")
        packages = tuple(requirement(template, config | self.arguments(config)) for template in wanted)
        return Environment(python and str(python), tuple(env), fork, packages, tuple(as_list(preload)))

    def variables(self, config: Config) -> dict[str, str]:
        """Return a config's environment variables, in the form that `variables.expand` takes."""
        env = self._declared("env", config, "a dict", lambda given: isinstance(given, Mapping))
        return {str(name): variables.literal(str(text)) for name, text in env.items() if text is not None}

    def preparation(self, config: Config) -> Config | None:
        """Return the arguments of the `prepare` that must have run before a config's trials, if any."""
        if not self.declaration.prepare:
            return None
        names = list(inspect.signature(self.declaration.prepare).parameters)
        for axis in (axis for axis in names if axis not in config):
            raise unknown("axis in the signature of prepare=", axis, config)
        return {axis: config[axis] for axis in names}

    def seconds(self, config: Config) -> float | None:
        """Return the task's own guess at a trial's time."""
        return self._declared("seconds", config, "a positive number", lambda n: n is None or is_positive(n))

    def _declared(self, name: str, config: Config, expected: str, is_valid: Callable[[Any], bool]) -> Any:
        """Return one field of the declaration, which is a value or a function of the config."""
        given = getattr(self.declaration, name)
        if name == "ranks" and isinstance(given, str):
            if given not in config:
                raise unknown("axis in ranks=", given, config)
            given = config[given]
        try:
            result = given(dict(config)) if callable(given) else given
        except Exception as error:
            raise BadInput(f"the task's {name}= failed on {config}: {error!r}") from error
        if not is_valid(result):
            shown = type(result).__name__ if name == "env" else repr(result)  # env may hold a secret
            raise BadInput(f"the task's {name}= must be {expected}, not {shown}")
        return result


@dataclass(frozen=True)
class SetUp:
    """A process that a slot starts before a subject's trials, and keeps for several of them.

    It is then what is under test: revisions and `--with` apply to it, and the hardware is its own.
    """

    subject: Subject
    control: Any  # how the slot starts and watches it


def is_texts(value: Any) -> bool:
    return isinstance(value, str | list | tuple) and all(isinstance(item, str) for item in value)


def texts_in(value: Any) -> Iterator[str]:
    """Yield every text in a plain value, at any depth."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(item)


def requirement(template: str, config: Config) -> str:
    """Return a config's requirement, such as "numpy=={version}", once it is known to be well formed."""
    from packaging.requirements import InvalidRequirement, Requirement

    for axis in placeholders.names(template, config):
        if axis not in config:
            raise unknown(f"axis in {template!r}:", axis, config)
        if isinstance(config[axis], float):
            raise BadInput(
                f"{template!r} needs {axis} as text, since the number 1.10 is 1.1; annotate it as str"
            )
    text = placeholders.fill(template, config)
    try:
        Requirement(text)
    except InvalidRequirement:
        raise BadInput(f"{text!r} is not a requirement, such as numpy==2.1 or 'name @ URL'") from None
    return text
