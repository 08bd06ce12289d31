"""What a task declares beside its signature."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, TypeVar, get_type_hints

from orchestrator.model.config import Config

HARDWARE = ("gpus", "cpus", "accelerator", "ranks")
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Declaration:
    preload: Any = ()
    gpus: Any = 1
    cpus: Any = None
    accelerator: Any = None
    env: Any = field(default_factory=dict)
    python: Any = None
    setup: str | None = None
    grows: Sequence[str] = ()
    normalize: Callable[[Config], Config] | None = None
    prepare: Callable[..., object] | None = None
    fork: Any = True
    seconds: Any = None
    ranks: Any = None
    packages: Any = ()
    takes_all_cores: bool = False  # as in `Resources`


def task(
    *,
    preload: Sequence[str] | Callable[[Config], Sequence[str]] = (),
    gpus: int | Callable[[Config], int] = 1,
    cpus: int | Callable[[Config], int] | None = None,
    accelerator: str | Callable[[Config], str | None] | None = None,
    env: Mapping[str, Any] | Callable[[Config], Mapping[str, Any]] | None = None,
    python: str | Callable[[Config], str | None] | None = None,
    setup: str | None = None,
    grows: Sequence[str] = (),
    normalize: Callable[[Config], Config] | None = None,
    prepare: Callable[..., object] | None = None,
    fork: bool | Callable[[Config], bool] = True,
    seconds: float | Callable[[Config], float | None] | None = None,
    ranks: int | str | Callable[[Config], int] | None = None,
    packages: Sequence[str] | Callable[[Config], Sequence[str]] = (),
) -> Callable[[Function], Function]:
    """Declare what a task needs. The function stays an ordinary function.

    `preload`, `gpus`, `cpus`, `accelerator`, `env`, `python`, `packages`, `fork` and `seconds` take a value,
    or a function of the config.

    Args:
        preload: Modules to import once, before trials are forked.
        gpus: GPUs per trial.
        cpus: CPU cores per trial, which it then has to itself.
        accelerator: Ray's name of the GPU type, such as "H100".
        env: Environment variables, set before anything is imported.
        python: The interpreter to run in. It needs neither Ray nor raysweep.
        setup: The command that installs what the task needs. A node that cannot load the task names it.
            "raysweep[torch]" stands for the command that installs that extra there.
        grows: Axes along which memory grows. After an `oom`, larger configs are skipped.
        normalize: Maps a config to its canonical form; configs that become equal run once.
            A `ValueError` from it refuses the sweep.
        prepare: Takes some of the axes, and runs before a worker's first trial, once for each combination
            of their values. It is the place for downloads. If it raises, the sweep stops.
        fork: False starts a new interpreter for each trial.
        seconds: A guess at a trial's time, for the estimate of the sweep's. Finished trials correct it.
        ranks: Processes in a trial, which get torchrun's variables: a number, an axis's name or a function
            of the config. `gpus` and `cpus` are then for each, and the metrics are rank 0's.
        packages: Requirements such as "numpy=={version}", which uv installs for the trials.
    """
    declaration = Declaration(
        preload=preload if callable(preload) else as_list(preload),
        packages=packages if callable(packages) else as_list(packages),
        grows=as_list(grows),
        gpus=gpus,
        cpus=cpus,
        accelerator=accelerator,
        env=env or {},
        python=python,
        setup=setup,
        normalize=normalize,
        prepare=prepare,
        fork=fork,
        seconds=seconds,
        ranks=ranks,
    )

    def declare(function: Function) -> Function:
        function.__raysweep__ = declaration  # type: ignore[attr-defined]
        return function

    return declare


def as_list(names: Sequence[str]) -> list[str]:
    """Return several names as a list. One may be given alone."""
    return [names] if isinstance(names, str) else list(names)


def declared(function: Callable[..., Any]) -> Declaration:
    return getattr(function, "__raysweep__", None) or Declaration()


def annotations(function: Callable[..., Any]) -> dict[str, Any]:
    """The parameters' types. One that is named only for a type checker counts as absent."""
    scope = getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})
    found: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.annotation is not parameter.empty:
            holder = SimpleNamespace(__annotations__={name: parameter.annotation})
            with suppress(NameError):
                found |= get_type_hints(holder, scope, include_extras=True)
    return found
