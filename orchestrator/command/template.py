"""A command line with `{axis}` in it. It is split into words once, so a value can never add or end a word."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.errors import BadInput

PLACEHOLDER = re.compile(r"\{(\{[A-Za-z_]\w*\})\}|(?<!\$)\{([A-Za-z_]\w*)\}")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", re.DOTALL)
OPERATOR = re.compile(r"[|&;<>`]+|\$\(")
SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "fish", "csh", "tcsh"}
WITH_A_SHELL = """sh -c 'program "$1" | filter' sh {axis}"""


@dataclass(frozen=True)
class Template:
    env: dict[str, str]  # from NAME=value before the program
    words: list[str]

    @property
    def axes(self) -> list[str]:
        return list(
            dict.fromkeys(axis for word in (*self.env.values(), *self.words) for axis in axes_in(word))
        )


def parse(line: str) -> Template:
    line = line.replace("\\\n", "")
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise BadInput(f"cannot read the command: {error}") from None
    if operator := OPERATOR.search(QUOTED.sub("", line)):
        raise BadInput(
            f"the command runs without a shell, so {operator[0]!r} would be passed on as text. "
            f"Quote it, or start a shell and hand it the values as arguments: {WITH_A_SHELL}"
        )
    if re.search(r"\n[^\s-]", QUOTED.sub("", line.strip())):
        raise BadInput("a sweep runs one command; to go on in the next line, indent that line")
    env = {}
    while words and (assignment := ASSIGNMENT.fullmatch(words[0])):
        env[assignment[1]] = assignment[2]
        words.pop(0)
    if not words:
        raise BadInput("the command names no program")
    if "CUDA_VISIBLE_DEVICES" in env:
        raise BadInput("raysweep sets CUDA_VISIBLE_DEVICES for each trial; set it for raysweep itself")
    refuse_values_in_scripts(words)
    return Template(env, words)


def refuse_values_in_scripts(words: list[str]) -> None:
    for index, word in enumerate(words):
        if os.path.basename(word) not in SHELLS:
            continue
        rest = words[index + 1 :]
        flag = next(
            (at for at, option in enumerate(rest) if re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", option)), None
        )
        # After a script's name, -c is the script's own option.
        if flag is None or any(re.search(r"[./]", earlier) for earlier in rest[:flag]):
            continue
        script = next((part for part in rest[flag + 1 :] if not part.startswith("-")), "")
        if axes := axes_in(script):
            raise BadInput(
                f"{word} would run the values of {axes[0]!r} as code. "
                f"Hand them over as arguments: {WITH_A_SHELL}"
            )


def axes_in(word: str) -> list[str]:
    return [match[2] for match in PLACEHOLDER.finditer(word) if match[2]]


def fill(word: str, values: Mapping[str, str]) -> str:
    """`{{name}}` gives `{name}`. Other braces, as in JSON, stay as they are."""
    return PLACEHOLDER.sub(lambda match: match[1] or values[match[2]], word)
