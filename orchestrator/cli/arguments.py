"""Reading `axis=v1,v2` and `@file` arguments."""

import argparse
import io
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from orchestrator.errors import BadInput, unknown
from orchestrator.files import read_text

LARGEST_MIB = 1  # of a file of arguments
CLOSERS = {"(": ")", "[": "]", "{": "}"}
# The hardware that a command can ask for, as a flag or as a YAML key.
NEEDS = {
    "gpus": ("N", "GPUs per trial, or the axis that gives their number (default: 1)"),
    "cpus": ("N", "CPU cores per trial, or an axis"),
    "accelerator": ("TYPE", "Ray's name of the GPU type, such as H100, or an axis"),
    "ranks": ("N", "run N copies with torchrun's variables, each with those GPUs and cores; or an axis"),
}


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, usage: str | None = None) -> None:
        super().__init__(prog=prog, description=description, usage=usage, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message} (see {self.prog} --help)")

    def read(self, argv: Sequence[str]) -> argparse.Namespace:
        found, others = self.parse_known_intermixed_args(list(argv))
        if others and others[0].startswith("-"):
            flags = [name for name in self._option_string_actions if name.startswith("--")]
            raise unknown("option", others[0].partition("=")[0], flags)
        if others:
            self.error(f"unexpected argument {others[0]!r}")
        return found


def add_format(parser: Parser) -> None:
    parser.add_argument(
        "--format", choices=["json", "csv", "markdown"], help="print this in place of a table"
    )


def expand_files(argv: Iterable[str]) -> list[str]:
    """`@file` stands for the arguments in that file, quoted as in a shell. Nothing in it is expanded."""
    expanded = []
    for argument in argv:
        if not argument.startswith("@"):
            expanded.append(argument)
            continue
        try:
            lines = read_text(file := Path(argument[1:]).expanduser(), LARGEST_MIB).splitlines()
        except BadInput as error:
            hint = "" if file.exists() else " (on a cluster, list it under file_mounts)"
            raise BadInput(f"cannot read {argument[1:]}: {error}{hint}") from None
        if not "".join(lines).strip():
            print(f"raysweep: {argument[1:]} is empty, so it adds no arguments", file=sys.stderr)
        for number, line in enumerate(lines, 1):
            try:
                expanded += words(line.rstrip().removesuffix("\\"))
            except ValueError as error:
                raise BadInput(f"{argument[1:]}, line {number}: {error}") from None
    return expanded


def words(line: str) -> list[str]:
    """As in a shell, `#` starts a comment only at the start of a word."""
    stream = io.StringIO(line)
    lexer = shlex.shlex(stream, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.whitespace += "\xa0"
    found = []
    while not line[stream.tell() :].lstrip().startswith("#") and (word := lexer.get_token()) is not None:
        found.append(word)
    return found


def overrides(arguments: Iterable[str]) -> dict[str, Sequence[Any]]:
    from orchestrator.plan.axes import Text, with_ranges

    found: dict[str, Sequence[Any]] = {}
    for argument in arguments:
        name, equals, text = argument.partition("=")
        if not equals or not name:
            raise BadInput(f"cannot read {argument!r}: write axis=value or axis=v1,v2, with no spaces")
        if name in found:
            raise BadInput(f"the axis {name!r} is given twice; write {name}=v1,v2")
        if "" in (values := split(text)):
            raise BadInput(f"{argument!r} has an empty value; write '\"\"' for empty text")
        found[name] = with_ranges([Text(value) for value in values])
    return found


def split(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    values, start = [], 0
    open_: list[str] = []
    for index, character in enumerate(text):
        if open_ and character == open_[-1]:
            open_.pop()
        elif open_ and open_[-1] in "'\"":
            continue
        elif (
            character in "'\"" and (open_ or not text[start:index].strip()) and character in text[index + 1 :]
        ):
            open_.append(character)
        elif character in CLOSERS and CLOSERS[character] in text[index:]:
            open_.append(CLOSERS[character])
        elif character == "," and not open_:
            values.append(text[start:index].strip())
            start = index + 1
    return [*values, text[start:].strip()]
