"""Reaching any config of a grid without expanding it.

A point makes each of the grid's choices: a row of each axis or paired axes, and a part of each sum.
"""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

from orchestrator.model.config import Config
from orchestrator.plan.grid import Combined, Filtered, Grid, Product, Sum, Zipped

Point = dict[str, int]  # by the choice's path in the grid


@dataclass(frozen=True)
class Choice:
    size: int
    ordered: bool  # whether neighbours are alike


def choices(grid: Grid, path: str = "g") -> dict[str, Choice]:
    if isinstance(grid, Filtered):
        return choices(grid.source, path)
    if isinstance(grid, Zipped):
        values = next(iter(grid.columns.values()))
        numeric = isinstance(values, range) or all(type(value) in (int, float) for value in values)
        ordered = isinstance(values, range) or (numeric and len({a < b for a, b in pairwise(values)}) == 1)
        return {path: Choice(len(values), ordered)}
    found = {path: Choice(len(grid.parts), ordered=False)} if isinstance(grid, Sum) else {}
    for part, inner in parts(grid, path):
        found |= choices(part, inner)
    return found


def parts(grid: Grid, path: str) -> list[tuple[Grid, str]]:
    assert isinstance(grid, Combined)
    return [(part, f"{path}.{number}") for number, part in enumerate(grid.parts)]


def point_at(grid: Grid, index: int, path: str = "g") -> Point:
    """The point of the config that comes at `index`, before filters."""
    if isinstance(grid, Filtered):
        return point_at(grid.source, index, path)
    if isinstance(grid, Zipped):
        return {path: index}
    point: Point = {}
    if isinstance(grid, Product):
        for part, inner in reversed(parts(grid, path)):
            index, own = divmod(index, part.size())
            point |= point_at(part, own, inner)
        return point
    for number, (part, inner) in enumerate(parts(grid, path)):
        if index < part.size():
            return {path: number} | point_at(part, index, inner)
        index -= part.size()
    raise IndexError(index)


def config_at(grid: Grid, point: Point, path: str = "g") -> Config | None:
    """None if a filter leaves it out."""
    if isinstance(grid, Filtered):
        config = config_at(grid.source, point, path)
        return config if config is not None and grid.keeps(config) else None
    if isinstance(grid, Zipped):
        return {axis: values[point[path]] for axis, values in grid.columns.items()}
    chosen = [parts(grid, path)[point[path]]] if isinstance(grid, Sum) else parts(grid, path)
    merged: Config = {}
    for part, inner in chosen:
        if (piece := config_at(part, point, inner)) is None:
            return None
        merged |= piece
    return merged


def near(point: Point, among: Mapping[str, Choice], rng: random.Random) -> Point:
    """Return the point with one or two choices changed. An ordered one moves by a step of any scale."""
    # Another part of a sum has choices that the point has not made.
    moved = {path: point[path] if path in point else rng.randrange(among[path].size) for path in among}
    paths = [path for path in among if among[path].size > 1]
    for path in rng.choices(paths, k=rng.randint(1, 2)):
        size = among[path].size
        if among[path].ordered:
            step = rng.choice([-1, 1]) * int(size ** rng.random())
            moved[path] = min(max(moved[path] + step, 0), size - 1)
        else:
            moved[path] = rng.randrange(size)
    return moved


def shuffled(grid: Grid, seed: int) -> Iterator[Point]:
    """Every point once, in random order. It is a Fisher–Yates shuffle that stores only what it has moved."""
    rng, size = random.Random(seed), grid.size()
    moved: dict[int, int] = {}
    for position in range(size):
        other = rng.randrange(position, size)
        index = moved.get(other, other)
        moved[other] = moved.get(position, position)
        yield point_at(grid, index)
