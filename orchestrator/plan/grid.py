"""Grids: lazy collections of configs that know their size before they are expanded."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.model.config import Config


class Grid(ABC):
    @abstractmethod
    def __iter__(self) -> Iterator[Config]: ...

    @abstractmethod
    def size(self) -> int:
        """The number of configs before any filter."""

    @abstractmethod
    def axes(self) -> list[str]: ...

    @abstractmethod
    def overridden(self, values: Mapping[str, Sequence[Any]]) -> Grid:
        """This grid with new values for those of the given axes that it has. Its filters still apply."""

    def __mul__(self, other: Grid) -> Grid:
        if not isinstance(other, Grid):
            return NotImplemented
        if shared := [axis for axis in self.axes() if axis in other.axes()]:
            raise BadInput(f"both sides of a grid product set the axis {shared[0]!r}")
        return Product((self, other))

    def __add__(self, other: Grid) -> Grid:
        if not isinstance(other, Grid):
            return NotImplemented
        # Flat, so that a sum built in a loop does not nest past the recursion limit.
        return Sum((*(self.parts if isinstance(self, Sum) else (self,)), other))

    def where(self, predicate: Callable[[Config], object]) -> Grid:
        """Keep the configs, given as dicts, for which `predicate` is true."""
        return Filtered(self, predicate)


@dataclass(frozen=True)
class Zipped(Grid):
    columns: Mapping[str, Sequence[Any]]

    def __iter__(self) -> Iterator[Config]:
        for row in zip(*self.columns.values(), strict=True):
            yield dict(zip(self.columns, row, strict=True))

    def size(self) -> int:
        return len(next(iter(self.columns.values())))

    def axes(self) -> list[str]:
        return list(self.columns)

    def overridden(self, values: Mapping[str, Sequence[Any]]) -> Grid:
        given = {axis: values[axis] for axis in self.columns if axis in values}
        if not given:
            return self
        if len(given) == len(self.columns):
            return zipped(**given)
        # Naming some of the paired axes picks rows: a new value would have no partner.
        for axis, wanted in given.items():
            if missing := [value for value in wanted if value not in self.columns[axis]]:
                raise BadInput(
                    f"{axis}={missing[0]!r} has no partner: {', '.join(self.columns)} are paired. "
                    f"Pick from {list(self.columns[axis])}, or override all of them"
                )
        return self.where(lambda config: all(config[axis] in given[axis] for axis in given))


@dataclass(frozen=True)
class Combined(Grid):
    parts: tuple[Grid, ...]

    def axes(self) -> list[str]:
        return list(dict.fromkeys(axis for part in self.parts for axis in part.axes()))


class Product(Combined):
    def __iter__(self) -> Iterator[Config]:
        for pieces in itertools.product(*self.parts):
            yield {axis: value for piece in pieces for axis, value in piece.items()}

    def size(self) -> int:
        return math.prod(part.size() for part in self.parts)

    def overridden(self, values: Mapping[str, Sequence[Any]]) -> Grid:
        return Product(tuple(part.overridden(values) for part in self.parts))


class Sum(Combined):
    def __iter__(self) -> Iterator[Config]:
        return itertools.chain(*self.parts)

    def size(self) -> int:
        return sum(part.size() for part in self.parts)

    def overridden(self, values: Mapping[str, Sequence[Any]]) -> Grid:
        """A part that lacks an axis does not get it, unless the part is being made into something else.

        So `momentum=0.5` leaves a part with opt=adam alone, and `opt=sgd momentum=0.5` does not.
        """
        ours = {axis: values[axis] for axis in self.axes() if axis in values}
        telling = {axis for axis in ours if self._tells_parts_apart(axis)}
        parts = []
        for part in self.parts:
            is_remade = not telling.isdisjoint(part.axes())
            parts.append(override(part, ours) if is_remade else part.overridden(ours))
        return Sum(tuple(parts))

    def _tells_parts_apart(self, axis: str) -> bool:
        """Return whether the parts that have the axis give it different values."""
        return len({repr(values_of(part, axis)) for part in self.parts if axis in part.axes()}) > 1


@dataclass(frozen=True)
class Filtered(Grid):
    source: Grid
    predicate: Callable[[Config], object]

    def __iter__(self) -> Iterator[Config]:
        return filter(self.keeps, self.source)

    def keeps(self, config: Config) -> bool:
        try:
            return bool(self.predicate(dict(config)))
        except Exception as error:
            raise BadInput(f"a grid's .where() failed on {config}: {error!r}") from error

    def size(self) -> int:
        return self.source.size()

    def axes(self) -> list[str]:
        return self.source.axes()

    def overridden(self, values: Mapping[str, Sequence[Any]]) -> Grid:
        return Filtered(self.source.overridden(values), self.predicate)


@dataclass(frozen=True)
class Exclude:
    """A filter that leaves out a config if it has one of a rule's values on each of that rule's axes."""

    rules: Sequence[Mapping[str, Sequence[Any]]]

    def __call__(self, config: Config) -> bool:
        return not any(all(a in config and config[a] in rule[a] for a in rule) for rule in self.rules)


def grid(**axes: Any) -> Grid:
    """Every combination of the axes' values. A lone value stands for a list of one."""
    return Product(tuple(zipped(**{axis: values}) for axis, values in axes.items()))


def zipped(**axes: Any) -> Grid:
    """The axes' first values together, then their second values, and so on."""
    columns = {axis: as_values(axis, values) for axis, values in axes.items()}
    lengths = {axis: len(values) for axis, values in columns.items()}
    if len(set(lengths.values())) != 1:
        raise BadInput(f"zipped() needs axes of one length, not {lengths}")
    return Zipped(columns)


def override(base: Grid, values: Mapping[str, Sequence[Any]]) -> Grid:
    """`base` with the given values for each named axis, whether it had that axis or not."""
    added = {axis: values[axis] for axis in values if axis not in base.axes()}
    return base.overridden(values) * grid(**added)


def values_of(source: Grid, axis: str) -> list[Sequence[Any]]:
    """Return each list of values that was written for the axis."""
    if isinstance(source, Zipped):
        return [source.columns[axis]] if axis in source.columns else []
    if isinstance(source, Filtered):
        return values_of(source.source, axis)
    assert isinstance(source, Combined)
    return [values for part in source.parts for values in values_of(part, axis)]


def with_values(source: Grid, read: Callable[[str, Sequence[Any]], Sequence[Any]]) -> Grid:
    """Return the grid with each list of values that was written for an axis passed through `read`."""

    def of_each(columns: Mapping[str, Sequence[Any]]) -> dict[str, Sequence[Any]]:
        return {axis: read(axis, values) for axis, values in columns.items()}

    if isinstance(source, Zipped):
        return Zipped(of_each(source.columns))
    if isinstance(source, Filtered):
        inner, keeps = with_values(source.source, read), source.predicate
        return Filtered(
            inner, Exclude(list(map(of_each, keeps.rules))) if isinstance(keeps, Exclude) else keeps
        )
    assert isinstance(source, Combined)
    return type(source)(tuple(with_values(part, read) for part in source.parts))


def optional_axes(source: Grid) -> set[str]:
    """Return the axes that some part of a sum lacks."""
    if isinstance(source, Filtered):
        return optional_axes(source.source)
    parts = source.parts if isinstance(source, Combined) else ()
    axes = set(source.axes()) if isinstance(source, Sum) else set()
    return set().union(*map(optional_axes, parts), *(axes - set(part.axes()) for part in parts))


def agreeing(source: Grid, agrees: Callable[[str, Any], bool]) -> list[Config]:
    """Return the configs whose every value `agrees`, without expanding the grid."""
    if isinstance(source, Zipped):
        return [config for config in source if all(itertools.starmap(agrees, config.items()))]
    if isinstance(source, Filtered):
        return list(filter(source.keeps, agreeing(source.source, agrees)))
    assert isinstance(source, Combined)
    found = [agreeing(part, agrees) for part in source.parts]
    if isinstance(source, Sum):
        return list(itertools.chain(*found))
    return [{a: v for piece in pieces for a, v in piece.items()} for pieces in itertools.product(*found)]


def as_values(axis: str, values: Any) -> Sequence[Any]:
    if hasattr(values, "tolist"):  # numpy and torch
        values = values.tolist()
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        return [values]
    if isinstance(values, set | frozenset):
        values = sorted(values, key=repr)
    listed = values if isinstance(values, range) else list(values)
    if not listed:
        raise BadInput(f"the axis {axis!r} has no values")
    return listed
