"""The axes that a subject takes, and giving each value its axis's type."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from enum import Enum, EnumMeta
from pathlib import PurePath
from typing import Any, get_args

from orchestrator.errors import BadInput, Misplaced, unknown
from orchestrator.model.columns import RESERVED, is_engines
from orchestrator.model.config import Config
from orchestrator.model.values import range_of, table_values, value_of, version_among

# What these mean to a parameter that takes no text.
WORDS = {
    "none": None,
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    **dict.fromkeys(("inf", ".inf"), float("inf")),
}
# How Weights & Biases and its like give an axis's values.
OTHER_TOOLS_KEYS = {"values", "value", "min", "max", "distribution", "grid_search"}
LONGEST_LISTED = 10_000  # values of an axis that has a range among them
REQUIRED: Any = object()  # the default of an axis that has none


class Text(str):
    """A value as it was typed on the command line, or unquoted in YAML. Its type comes from its axis."""

    @property
    def unquoted(self) -> str:
        return self[1:-1] if len(self) > 1 and self[0] == self[-1] and self[0] in "'\"" else str(self)


@dataclass(frozen=True)
class InFile:
    """A value from a YAML file."""

    value: Any
    place: str  # such as "sweep.yaml, line 3"
    is_null: bool = False  # the value is the text `null`, which only a program takes as text
    is_alone: bool = False  # it is the axis's only one, and in no list


@contextmanager
def blamed(place: str | None) -> Iterator[None]:
    """Name a place in the `BadInput` that the block raises."""
    try:
        yield
    except BadInput as error:
        if not place or isinstance(error, Misplaced):
            raise
        raise Misplaced(f"{place}: {error}") from error


def with_ranges(values: Sequence[Any]) -> Sequence[Any]:
    """Return an axis's typed values, with the integers of each range, such as `1..512`, in its place."""
    found: list[Any] = []
    for given in values:
        text = given.value if isinstance(given, InFile) else given
        if not isinstance(text, Text) or not (numbers := range_of(text)):
            found.append(given)
        elif len(found) + len(numbers) <= LONGEST_LISTED:
            texts = (Text(number) for number in numbers)
            found += (replace(given, value=one) if isinstance(given, InFile) else one for one in texts)
        elif len(values) == 1:
            return numbers
        else:
            raise BadInput(f"{text} makes over {LONGEST_LISTED:,} values, so it must be its axis's only one")
    return found


def texts_among(values: Iterable[Any]) -> list[Text]:
    """Return those of an axis's values that were typed."""
    plain = () if isinstance(values, range) else (v.value if isinstance(v, InFile) else v for v in values)
    return [value for value in plain if isinstance(value, Text)]


@dataclass(frozen=True)
class Axis:
    name: str
    kind: Any = Any  # the annotation
    default: Any = REQUIRED
    # If a program gets its values as they were typed: what the tables hold for each of those texts.
    texts: Mapping[str, Any] | None = None

    def spellings(self) -> dict[str, str]:
        """Return the typed text of each number that JSON spells otherwise, by that JSON."""
        numbers = {json.dumps(v): text for text, v in (self.texts or {}).items() if not isinstance(v, str)}
        return {own: text for own, text in numbers.items() if own != text}

    def members(self) -> dict[str, Enum]:
        """Return the members of its enums, by name."""
        enums: list[Any] = [one for one in (self.kind, *get_args(self.kind)) if isinstance(one, EnumMeta)]
        return {name: member for enum in enums for name, member in enum.__members__.items()}


class Axes:
    """Checks the values and the configs of one sweep."""

    def __init__(self, axes: Iterable[Axis], engines: Sequence[str] = ()) -> None:
        """Only the axes in `engines` may have a reserved name."""
        self._axes = {axis.name: axis for axis in axes}
        self.names = list(self._axes)
        for name in self.names:
            if is_engines(name) and name not in engines:
                raise BadInput(
                    f"the axis {name!r} needs another name: {', '.join(sorted(RESERVED))} "
                    "and names with '__' are reserved"
                )
        self._adapters = {name: adapter(name, axis.kind) for name, axis in self._axes.items()}
        self._spellings = {name: own for name, axis in self._axes.items() if (own := axis.spellings())}
        self._checked: dict[tuple[str, str], Any] = {}

    def require(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._axes:
                raise unknown("axis", name, self.names)

    def value_names(self) -> dict[str, dict[str, str]]:
        """Return how people write the values that JSON spells otherwise: by axis, then by that JSON."""
        found = dict(self._spellings)
        for name, axis in self._axes.items():
            numbered = [one for one in axis.members().values() if isinstance(one.value, int | float)]
            if numbered:
                found[name] = {json.dumps(member.value): member.name for member in numbered}
        return found

    def as_typed(self, config: Config) -> Config:
        """Return a config with the typed text in place of each number that a program gets that way."""
        own = self._spellings
        return config | {axis: own[axis].get(json.dumps(config[axis]), config[axis]) for axis in own}

    def read(self, name: str, values: Sequence[Any]) -> Sequence[Any]:
        """Return values that were written for one axis, with a type for each that was typed."""
        if isinstance(values, range):
            return values
        with blamed(getattr(values[0], "place", None)):
            self.require([name])
            axis = self._axes[name]
            is_untyped = axis.kind is Any and axis.texts is None
            if is_untyped and (version := version_among(name, texts_among(values))):
                raise BadInput(
                    f"{name}={version} would become {float(version)}. Annotate {name} as str or float, "
                    "or put versions in quotes"
                )
        return [self._read_one(axis, value) for value in values]

    def _read_one(self, axis: Axis, given: Any) -> Any:
        if not isinstance(given, InFile):
            return self.typed(axis.name, given) if isinstance(given, Text) else given
        name, value = axis.name, given.value
        with blamed(given.place):
            if axis.texts is not None and not isinstance(value, str):
                raise BadInput(f"a value of {name!r} is one argument of the command, so it cannot nest")
            if (
                given.is_alone
                and isinstance(value, dict)
                and axis.kind is Any
                and OTHER_TOOLS_KEYS & {*value}
            ):
                raise BadInput(
                    f"write {name}: [V1, V2] for several values. For one that is a dict, write [{{...}}]"
                )
            return self.typed(name, None if given.is_null and axis.texts is None else value)

    def complete(self, config: Mapping[str, Any]) -> Config:
        """Return a config with its defaults, checked, as plain JSON values in the order of the axes."""
        self.require(config)
        found = {}
        for name, axis in self._axes.items():
            value = config.get(name, axis.default)
            if value is REQUIRED and axis.texts is not None:
                raise BadInput(
                    f"{{{name}}} has no values; add {name}=V1,V2, or write {{{{{name}}}}} for text"
                )
            if value is REQUIRED:
                raise BadInput(f"the axis {name!r} has no default, and no value in {dict(config)}")
            found[name] = self.plain(name, value)
        return found

    def typed(self, name: str, value: Any) -> Any:
        """Return a value as the type that the subject asks for."""
        from pydantic import ValidationError

        self.require([name])
        axis = self._axes[name]
        if value is None and axis.default is None:
            return None
        if axis.texts is not None and isinstance(value, Text):
            text = value.unquoted
            return (axis.texts if text in axis.texts else table_values(name, [text]))[text]
        for candidate in readings(value) if isinstance(value, Text) else [value]:
            try:
                return self._adapters[name].validate_json(json.dumps(plain(name, candidate)), strict=True)
            except ValidationError as error:
                reason = " or ".join(dict.fromkeys(problem["msg"] for problem in error.errors()))
        if isinstance(value, Text) and value in axis.members():
            return axis.members()[value]
        raise BadInput(f"the axis {name!r} cannot be {value!r}: {reason}")

    def plain(self, name: str, value: Any) -> Any:
        """Return a value as a config holds it."""
        key = (name, repr(value))  # a large grid repeats a few values very often
        if key not in self._checked:
            self._checked[key] = plain(name, self.typed(name, value))
        return self._checked[key]


def adapter(name: str, annotation: Any) -> Any:
    from pydantic import PydanticUserError, TypeAdapter

    try:
        return TypeAdapter(annotation)
    except PydanticUserError:
        raise not_plain(name, annotation) from None


def plain(name: str, value: Any) -> Any:
    if isinstance(value, Enum):
        return plain(name, value.value)
    if isinstance(value, PurePath):
        return str(value)
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [plain(name, item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: plain(name, item) for key, item in value.items()}
    raise not_plain(name, value)


def not_plain(name: str, what: Any) -> BadInput:
    return BadInput(
        f"the axis {name!r} cannot hold {what!r}. Use numbers, text, booleans, None, paths, enums, or lists "
        "and dicts of those; pass an object by its name"
    )


def readings(text: str) -> list[Any]:
    """Return what a typed value may mean, the likeliest first."""
    found: list[Any] = [str(text)]
    with suppress(BadInput):
        found.insert(0, plain("", value_of(text)))
    if isinstance(found[0], float) and found[0].is_integer() and "e" in text.lower():
        found.append(int(found[0]))
    return [*found, WORDS[text.lower()]] if text.lower() in WORDS else found
