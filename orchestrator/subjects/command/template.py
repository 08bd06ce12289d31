"""A command line with `{axis}` in it. It is split into words once, so a value can never add or end a word."""

import os
import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.model import placeholders, variables
from orchestrator.model.placeholders import FOLDER, PORT, SEVERAL

UNKNOWN = "\0"  # no argument can hold it
OF_TRIAL = (FOLDER, PORT)
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", re.DOTALL)
OPERATOR = re.compile(r"[|&;<>`]+|\$\(")
SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "fish", "csh", "tcsh"}
WITH_A_SHELL = """sh -c 'program "$1" | filter' sh {axis}"""


@dataclass(frozen=True)
class Template:
    words: list[str]
    stored: dict[str, str]  # from NAME=value before the program, in the form that `variables.expand` takes
    warnings: list[str]
    given: frozenset[str]  # the axes that have values
    optional: frozenset[str]  # those that only some configs have

    @property
    def names(self) -> list[str]:
        """Every placeholder: the axes, and those that the trial fills."""
        words = (*self.stored.values(), *self.words)
        return list(dict.fromkeys(name for word in words for name in self.axes_in(word)))

    @property
    def axes(self) -> list[str]:
        return [name for name in self.names if name not in OF_TRIAL]

    def axes_in(self, word: str) -> list[str]:
        several = SEVERAL.fullmatch(word)
        return [several["name"]] if several else placeholders.names(word, self.given)

    def filled(self, word: str, values: Mapping[str, Any]) -> str:
        known = dict.fromkeys(self.given) | {name: values.get(name) for name in self.axes_in(word)}
        return placeholders.fill(os.path.expanduser(word), known)

    def _is_absent(self, word: str, values: Mapping[str, Any]) -> bool:
        return any(values.get(axis) is None for axis in self.axes_in(word) if axis in self.optional)

    def arguments(self, values: Mapping[str, Any]) -> list[str]:
        """Return the program and its arguments. An axis that the config lacks takes its option with it."""
        words: list[str] = []
        for before, word in pairwise(["", *self.words]):
            if several := SEVERAL.fullmatch(word):
                words += placeholders.several(
                    several["name"], several["switched"], values.get(several["name"])
                )
            elif not self._is_absent(word, values):
                words.append(self.filled(word, values))
            elif not re.match(r"-|[^=]+=", word):
                if re.fullmatch(r"--?\w[\w.-]*", before):
                    words.pop()
                else:  # later arguments keep their positions
                    words.append("")
        return words

    def assignments(self, values: Mapping[str, Any], of_trial: bool = False) -> dict[str, str]:
        """Return the assignments, unexpanded: those that name the trial's folder or port, or the others."""
        texts = {axis: variables.literal(str(value)) for axis, value in values.items() if value is not None}
        return {
            name: self.filled(word, texts)
            for name, word in self.stored.items()
            if set(OF_TRIAL).isdisjoint(self.axes_in(word)) != of_trial and not self._is_absent(word, values)
        }

    def visible(self, values: Mapping[str, Any] | None) -> tuple[list[str], dict[str, str]]:
        """Return the words and variables that the driver can know: a config's, or with None those of all."""
        several = {match["name"]: None for match in map(SEVERAL.fullmatch, self.words) if match}
        filled = dict.fromkeys(self.names, UNKNOWN) | dict(several if values is None else values)
        assigned = variables.expand(self.assignments(filled), os.environ)
        words = [re.sub(rf"\S*{UNKNOWN}\S*", "", word) for word in self.arguments(filled)]
        return words, {name: text for name, text in assigned.items() if UNKNOWN not in text}


def parse(line: str, given: Collection[str] = (), optional: Collection[str] = ()) -> Template:
    """Read a command. `given` names the axes that have values, and `optional` those that some lack."""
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
    if "\xa0" in QUOTED.sub("", line):
        raise BadInput("the command has a no-break space, which separates no words; type a plain one")
    stored, typed = {}, variables.WORD.findall(line)
    count = len(words)
    while words and (assignment := ASSIGNMENT.fullmatch(words[0])):
        stored[assignment[1]] = variables.stored(typed[count - len(words)])
        words.pop(0)
    if not words:
        raise BadInput("the command names no program")
    if "CUDA_VISIBLE_DEVICES" in stored:
        raise BadInput("raysweep sets CUDA_VISIBLE_DEVICES for each trial; set it for raysweep itself")
    warnings = [
        f"{word} is passed on as text, since the command runs without a shell. "
        "Put it in single quotes if you mean that, and else use sh -c"
        for index, word in enumerate(typed)
        if variables.shell_would_expand(word, is_assignment=index < count - len(words))
        and not SEVERAL.search(word)
    ]
    for variable, value in stored.items():
        if re.search(rf"\$\$\{{?{variable}\b", value):
            warnings.append(f"${variable} is quoted or in a list of words, so it is passed on as text")
    template = Template(words, stored, warnings, frozenset(given), frozenset(optional))
    refuse_values_in_scripts(template)
    refuse_flags_in_words(template, given)
    return template


def refuse_flags_in_words(template: Template, given: Collection[str]) -> None:
    parts = [*template.stored.values(), *(word for word in template.words if not SEVERAL.fullmatch(word))]
    for match in (match for part in parts for match in SEVERAL.finditer(part)):
        if match[1] in given or match[0] in template.stored.values():
            raise BadInput(f"{match[0]} stands for whole arguments, so it must be a word of its own")
    for word in template.words:
        opening = re.fullmatch(r"\{([\w.]+)\?[^{}]*", word)
        if opening and opening[1] in given:
            raise BadInput(f"{word} does not end in }}; put a switch of several words in quotes")


def refuse_values_in_scripts(template: Template) -> None:
    words = template.words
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
        if axes := template.axes_in(script):
            raise BadInput(
                f"{word} would run the values of {axes[0]!r} as code. "
                f"Hand them over as arguments: {WITH_A_SHELL}"
            )
