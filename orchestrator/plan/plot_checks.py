"""Refusing a plot that cannot be drawn, before the sweep has spent any time."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.model.config import Config
from orchestrator.model.plots import Plot
from orchestrator.plan.axes import Axes


def checked_plots(plots: Sequence[Plot], axes: Axes, configs: Collection[Config]) -> list[Plot]:
    """The plots in the form that run.json keeps. Which metrics exist is known only after the run."""
    if not isinstance(plots, list | tuple):
        raise BadInput("plots= takes a list, such as [plot.series('loss')]")
    found = []
    for number, plot in enumerate(plots, 1):
        try:
            found.append(checked(plot, axes, configs))
        except BadInput as error:
            raise BadInput(f"plot {number} of plots=: {error}") from None
    return found


def checked(plot: Plot, axes: Axes, configs: Collection[Config]) -> Plot:
    if not isinstance(plot, Plot):
        raise BadInput(f"a plot comes from orchestrator.plot, and this is a {type(plot).__name__}")
    if not isinstance(plot.only, Mapping):
        raise BadInput(f"only= takes a dict of axes and their values, not {plot.only!r}")
    if not isinstance(plot.log, bool | None):
        raise BadInput(f"log= takes True, False or None, not {plot.log!r}")
    placed = [*plot.each, *plot.x, *plot.by]
    for name in [*placed, *plot.only, *plot.metrics, "" if plot.title is None else plot.title]:
        if not isinstance(name, str):
            raise BadInput(f"axes, metrics and titles are given as text, and {name!r} is not")
    axes.require([*placed, *plot.only])
    if twice := next((name for name in placed if placed.count(name) > 1), None):
        raise BadInput(f"the axis {twice!r} is placed twice")
    if plot.kind == "pareto" and not len(plot.metrics) == len(set(plot.metrics)) == 2:
        raise BadInput(f"a Pareto plot takes two different metrics, and has {plot.metrics}")
    if plot.kind == "curves":
        for value in (config[plot.x[0]] for config in configs):
            if value is not None and type(value) not in (int, float):
                raise BadInput(f"curves need numbers along x, and {plot.x[0]} has {value!r}; use plot.bars")
    parts = [checked(part, axes, configs) for part in plot.parts]
    if plot.kind == "beside" and (not parts or any(part.parts or part.each for part in parts)):
        raise BadInput("plot.beside takes one or more plain plots, and each= goes on plot.beside itself")
    only = {axis: allowed(axis, values, axes) for axis, values in plot.only.items()}
    return replace(plot, only=only, parts=parts)


def allowed(axis: str, values: Any, axes: Axes) -> list[Any]:
    several = values if isinstance(values, list | range) else [values]
    return [axes.plain(axis, value) for value in several]
