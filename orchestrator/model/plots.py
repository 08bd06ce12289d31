"""Plots that a sweep declares. They are plain data, so that a run folder alone can redraw them.

A plot never averages over configs: the axes that it does not name become its panels or its lines.
Every function here takes:

    title: The plot's heading.
    each: One picture for each value of this axis, or of these axes.
    only: Draw only the configs with these values, such as `{"model": "bert", "batch": [1, 8]}`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

__all__ = ["bars", "beside", "curves", "heatmap", "pareto", "series"]

Names = str | Sequence[str]
Only = Mapping[str, Any] | None


@dataclass(frozen=True)
class Plot:
    kind: str
    title: str | None = None
    each: list[str] = field(default_factory=list)
    only: Mapping[str, Any] = field(default_factory=dict)
    metrics: list[str] = field(default_factory=list)
    maximize: list[bool] = field(default_factory=list)  # for each metric of a Pareto front
    x: list[str] = field(default_factory=list)
    by: list[str] = field(default_factory=list)  # the axes that make lines, bars, colours or heatmap rows
    log: bool | None = None
    parts: list[Plot] = field(default_factory=list)


def series(
    name: str,
    *,
    by: Names = (),
    log: bool | None = None,
    title: str | None = None,
    each: Names = (),
    only: Only = None,
) -> Plot:
    """A series of samples.parquet against its step, with a line for each value of `by`."""
    return Plot("series", title, listed(each), only or {}, [name], by=listed(by), log=log)


def curves(
    metric: str,
    *,
    x: str,
    by: Names = (),
    log: bool | None = None,
    title: str | None = None,
    each: Names = (),
    only: Only = None,
) -> Plot:
    """A metric and its interval against the numeric axis `x`, with a line for each value of `by`."""
    return Plot("curves", title, listed(each), only or {}, [metric], x=[x], by=listed(by), log=log)


def bars(
    metric: str, *, by: Names = (), title: str | None = None, each: Names = (), only: Only = None
) -> Plot:
    """A metric and its interval, with a bar for each value of `by`."""
    return Plot("bars", title, listed(each), only or {}, [metric], by=listed(by))


def heatmap(
    metric: str = "speedup",
    *,
    x: Names,
    y: Names,
    title: str | None = None,
    each: Names = (),
    only: Only = None,
) -> Plot:
    """A cell for each config, with the values of `x` as columns and those of `y` as rows."""
    return Plot("heatmap", title, listed(each), only or {}, [metric], x=listed(x), by=listed(y))


def pareto(
    *,
    minimize: Names = (),
    maximize: Names = (),
    by: Names = (),
    title: str | None = None,
    each: Names = (),
    only: Only = None,
) -> Plot:
    """Two metrics against each other and their front, with a colour for each value of `by`.

    All the configs of one value of `each` compete with each other.
    """
    less, more = listed(minimize), listed(maximize)
    directions = [False] * len(less) + [True] * len(more)
    return Plot("pareto", title, listed(each), only or {}, less + more, directions, by=listed(by))


def beside(*plots: Plot, title: str | None = None, each: Names = (), only: Only = None) -> Plot:
    """Several plots side by side in one picture."""
    return Plot("beside", title, listed(each), only or {}, parts=list(plots))


def listed(names: Names) -> list[str]:
    return list(names) if isinstance(names, list | tuple) else [names]  # type: ignore[list-item]
