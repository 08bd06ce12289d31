"""A sweep as data: its task, its grid and the question to answer.

Workers import the sweep file too, so building one checks nothing and imports nothing heavy.
"""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.model.plots import Plot
from orchestrator.plan.grid import Grid


@dataclass(frozen=True)
class Origin:
    """Where a sweep was written down."""

    python_file: Path | None = None
    yaml_file: Path | None = None
    limits: Mapping[str, Any] = field(default_factory=dict)  # the options that the YAML file sets
    places: Mapping[str, str] = field(default_factory=dict)  # the YAML file's lines for "task" and "server"
    server_folder: Path | None = None  # if the server is that of the Python file
    is_one_off: bool = False  # it always measures afresh, in a new folder

    @property
    def file(self) -> Path | None:
        return self.yaml_file or self.python_file


@dataclass
class SweepDefinition:
    """`orchestrator.Sweep` describes the fields, and adds the methods that run it."""

    task: Any  # a function, a `Load` or a `Command`
    grid: Grid
    _: KW_ONLY
    server: Any = None  # a `Server`
    baseline: Mapping[str, Any] | None = None
    minimize: str | None = None
    maximize: str | None = None
    each: Sequence[str] | None = None
    require: str | None = None
    costs: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    quick: Grid | None = None
    quick_require: str | None = None
    quick_minimize: str | None = None
    quick_maximize: str | None = None
    needs_gpu: bool = False
    show: Sequence[str] = ()
    plots: Sequence[Plot] = ()
    derive: Callable[..., Mapping[str, Any]] | None = None
    summary: Callable[[Any], str] | None = None
    callbacks: Sequence[Any] = ()
    origin: Origin = field(init=False, repr=False)

    def __post_init__(self) -> None:
        frame = sys._getframe(2)
        while frame.f_back and frame.f_globals.get("__name__") in ("dataclasses", "copy"):  # replace()
            frame = frame.f_back
        self.origin = Origin(file_of(frame.f_globals))

    def goals(self, is_quick: bool) -> tuple[str | None, str | None]:
        """Return the metric to minimize and the one to maximize."""
        quick = (self.quick_minimize, self.quick_maximize)
        return quick if is_quick and any(quick) else (self.minimize, self.maximize)

    def chosen_grid(self, is_quick: bool) -> Grid:
        if is_quick and self.quick is None:
            raise BadInput("this sweep has no preset for --quick; give it one with Sweep(quick=...)")
        chosen = self.quick if is_quick else self.grid
        if not isinstance(chosen, Grid):
            kind = type(chosen).__name__
            raise BadInput(f"a sweep's grid comes from grid() or zipped(), and this is a {kind}")
        return chosen


def file_of(scope: Mapping[str, Any]) -> Path | None:
    """Return the file of the module that has these globals. A notebook has none."""
    file = scope.get("__file__")
    return Path(file).resolve() if file and os.path.isfile(file) else None
