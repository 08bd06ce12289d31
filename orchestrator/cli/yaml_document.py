"""A YAML file as a tree that keeps each value's spelling and line.

YAML's own types would make `no` false and `1e-4` text, so an unquoted value gets its type from the task.
"""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from orchestrator.errors import BadInput, Misplaced, unknown
from orchestrator.files import read_text
from orchestrator.plan.axes import Text, blamed, readings

LARGEST_MIB = 1
DEEPEST = 20
MOST_VALUES = 100_000  # with every alias expanded
TAGS = {None, "!", *(f"tag:yaml.org,2002:{n}" for n in ("str", "int", "float", "bool", "null", "seq", "map"))}
NOTHING = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True)
class YamlNode:
    value: str | list[YamlNode] | dict[str, YamlNode]  # unquoted, it is a `Text`
    line: int
    size: int = 1
    depth: int = 0

    def error(self, message: object) -> Misplaced:
        return Misplaced(f"line {self.line}: {message}")

    def blamed(self) -> AbstractContextManager[None]:
        return blamed(f"line {self.line}")

    @property
    def is_null(self) -> bool:
        return isinstance(self.value, Text) and self.value in NOTHING

    def text(self, what: str) -> str:
        if not isinstance(self.value, str) or self.is_null:
            raise self.error(f"{what} takes one value")
        return str(self.value).strip()

    def text_or_axis(self, what: str) -> str:
        """Return the text. YAML reads an unquoted `{axis}` as a mapping."""
        return f"{{{next(iter(self.value), '')}}}" if isinstance(self.value, dict) else self.text(what)

    def command_line(self, what: str) -> str:
        """Return a command, which may be written as a list of its words."""
        if isinstance(self.value, list):
            return shlex.join(word.text(f"a word of the {what}") for word in self.value)
        return self.text(what)

    def plain(self) -> Any:
        """Return the value as what it looks like."""
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        if self.is_null:
            return None
        return readings(self.value)[0] if isinstance(self.value, Text) else self.value

    def items(self) -> list[YamlNode]:
        """A lone value stands for a list of one."""
        return self.value if isinstance(self.value, list) else [self]

    def mapping(self, what: str, keys: Collection[str] | None = None) -> dict[str, YamlNode]:
        if not isinstance(self.value, dict):
            raise self.error(f"{what} takes lines of `name: value`, with a space after the colon")
        for key, node in self.value.items():
            if keys is not None and key not in keys:
                raise node.error(unknown("key", key, keys))
        return self.value


def read(path: Path) -> YamlNode:
    text = read_text(path, LARGEST_MIB)
    try:
        documents = Reader(text).documents()
    except yaml.YAMLError as error:
        raise syntax_error(error, text) from None
    if not documents:
        raise BadInput("it is empty")
    if len(documents) > 1:
        raise documents[1].error("a second document begins; a file holds one sweep")
    return documents[0]


def syntax_error(error: yaml.YAMLError, text: str) -> BadInput:
    if not isinstance(error, yaml.MarkedYAMLError) or not (mark := error.problem_mark):
        return BadInput(str(error).partition("\n")[0])
    message = f"line {mark.line + 1}: {error.problem}"
    if error.context_mark and error.context_mark.line != mark.line:
        message += f", {error.context} from line {error.context_mark.line + 1}"
    line = "".join(text.splitlines()[mark.line : mark.line + 1])
    if "\t" in line[: mark.column + 1]:
        message += "; indent with spaces, not tabs"
    elif line.startswith("```"):
        message += "; remove the Markdown fence"
    elif "\xa0" in "".join(text.splitlines()[: mark.line + 1]):
        message += "; the file has a no-break space, which YAML takes for a letter"
    elif "nesting depth" in message:  # the parser looks ahead, and may meet its own limit first
        message += f"; the limit of {DEEPEST} levels applies"
    elif "escape" in message:
        message += "; a backslash needs single quotes"
    return Misplaced(message)


class Reader:
    """It works on the parser's events, so that a limit stops it before anything large is built."""

    def __init__(self, text: str) -> None:
        self._events: Iterator[Any] = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors: dict[str, YamlNode] = {}
        self._count = 0

    def documents(self) -> list[YamlNode]:
        found = [self._node(event, 0) for event in self._events if isinstance(event, yaml.NodeEvent)]
        return [node for node in found if not node.is_null]

    def _node(self, event: Any, level: int) -> YamlNode:
        here, before = YamlNode("", event.start_mark.line + 1), self._count
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise here.error(f"*{event.anchor} names no anchor that ends above it")
            node = self._anchors[event.anchor]
            self._charge(here, node.size, level + node.depth)
            return YamlNode(node.value, here.line, node.size, node.depth)
        if event.tag not in TAGS:
            raise here.error(f"the tag {event.tag} is not supported")
        self._charge(here, 1, level)
        if isinstance(event, yaml.ScalarEvent):
            is_text = event.style or event.tag in ("!", "tag:yaml.org,2002:str")
            node = YamlNode(event.value if is_text else Text(event.value.strip()), here.line)
        else:
            children = []
            while not isinstance(child := next(self._events), yaml.CollectionEndEvent):
                children.append(self._node(child, level + 1))
            value = children if isinstance(event, yaml.SequenceStartEvent) else paired(children)
            depth = 1 + max((one.depth for one in children), default=0)
            node = YamlNode(value, here.line, self._count - before, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _charge(self, here: YamlNode, size: int, level: int) -> None:
        self._count += size
        if level > DEEPEST:
            raise here.error(f"nesting is deeper than the limit of {DEEPEST} levels")
        if self._count > MOST_VALUES:
            raise here.error(
                f"with its aliases expanded, the file passes the limit of {MOST_VALUES:,} values"
            )


def paired(children: list[YamlNode]) -> dict[str, YamlNode]:
    """Each value takes its key's line, which is the one to look for."""
    own: dict[str, YamlNode] = {}
    merged: dict[str, YamlNode] = {}
    for key, node in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            raise key.error("a key must be a name; put a value that begins with { or [ in quotes")
        if key.value == "<<":
            for source in node.items():
                merged = source.mapping("<<") | merged
        elif key.value in own:
            raise key.error(f"the key {key.value!r} is on line {own[key.value].line} already")
        else:
            own[str(key.value)] = YamlNode(node.value, key.line, node.size, node.depth)
    return merged | own
