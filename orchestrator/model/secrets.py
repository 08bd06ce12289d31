"""The gate that keeps secrets out of all that is stored or shown.

A secret is the value of a variable, a flag or an assignment with a secret name, or a URL's user part. Once
one is known, it is masked wherever it turns up.
"""

import os
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.model.values import number_of

SHORTEST = 8  # masking a value such as "1" or "true" would ruin the log

SECRET_VARIABLE = re.compile(r"TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|KEY|AUTH")
HARMLESS_IN_VARIABLE = re.compile(r"TOKENI[SZ]ER|AUTHOR(?!I[SZ])|KEYBOARD|KEYMAP")
# A flag or an axis goes by its words, since benchmarks are full of tokens and keys.
WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
ALWAYS = re.compile(r"passw(or)?d|passphrase|secret|credential|api(key|token)|authori[sz]ation|bearer|cookie")
LAST_WORDS = {"key", "token", "auth", "pass", "pwd", "pw", "pat", "sig", "signature"}
HARMLESS_ENDS = {"path", "file", "dir", "mode", "sock", "env", "name", "type", "stdin", "len", "length"}
HARMLESS_BEFORE = set(
    "results result sort cache text input output label group primary partition column metric json dict "  # noqa: SIM905
    "prompt index join field data image lookup shard hash feature attention per first last next new eos bos "
    "pad unk stop start end special mask sep cls forward backward compiler optimization opt function".split()
)
VALUE = r"""[\[(]?(?:"(?P<double>[^"\n]+)"|'(?P<single>[^'\n]+)'|(?P<bare>[^\s'"&;]+))"""
NAMED = re.compile(
    r"""(?<![\w-])(?=[\w.-]{0,60}?(?:key|token|auth|pass|pw|pat|sig|secret|credential|bearer|cookie))"""
    r"""(?P<dash>-)?(?P<name>[\w.-]{2,80})(?P<joint>['"]?[ \t]?[=:][ \t]*|(?(dash)(?:['"],)?[ \t]+|(?!)))"""
    rf"""(?=(?:(?:Bearer|Basic|Token) )?{VALUE})""",
    re.IGNORECASE,
)
USER_PART = re.compile(r"://([^/\s'\"]+)@")
ALIAS = re.compile(r"\[secret:(\w+)\]")  # stands for one in a config: a variable's name, or a number


def is_secret_variable(name: str) -> bool:
    name = HARMLESS_IN_VARIABLE.sub("_", name.upper())
    is_harmless = name.rpartition("_")[2].lower() in HARMLESS_ENDS
    return (bool(SECRET_VARIABLE.search(name)) and not is_harmless) or is_secret_name(name)


def is_secret_name(name: str) -> bool:
    """Return whether a flag, an assignment or an axis of this name holds a secret."""
    *_, before, last = ["", "", *(word.lower() for word in WORD.findall(name))]
    is_named = ALWAYS.search(name.lower()) or (last in LAST_WORDS and before not in HARMLESS_BEFORE)
    return bool(is_named) and last not in HARMLESS_ENDS and name not in ("PWD", "OLDPWD")


def named_values(text: str) -> Iterator[tuple[str, str]]:
    """Yield the name and the value of each flag and assignment with a secret name."""
    for match in NAMED.finditer(text):
        name, value = match["name"], match["double"] or match["single"] or match["bare"].rstrip(",)]")
        is_prose = ":" in match["joint"] and match["bare"] and name.lower() in LAST_WORDS  # "bad token: x"
        is_variable = name.isupper() and is_secret_variable(name)
        if (is_variable or is_secret_name(name)) and not is_prose:
            yield name, re.sub(r"^(Bearer|Basic|Token) ", "", value)


def may_be_secret(value: str) -> bool:
    """Short values, numbers, other flags, placeholders and the paths of files are none."""
    is_stand_in = re.fullmatch(r"--.*|\$?\{[^{}]*\}|\$\w+|\*+|\[?secret:(\d+|[A-Z_\d]+)\]?\.?", value)
    is_stand_in = is_stand_in or ALIAS.fullmatch(value)
    is_file = value.startswith(("/", "./", "~/")) and os.path.exists(os.path.expanduser(value))
    return len(value) >= SHORTEST and number_of(value) is None and not is_stand_in and not is_file


def secrets_in(text: str) -> Iterator[str]:
    """Yield what a text shows to be secret."""
    yield from (value for _, value in named_values(text) if may_be_secret(value))
    for part in USER_PART.findall(text):
        if not re.search(r"[{$*]|\[secret:", part.partition(":")[2] or part):
            yield from filter(may_be_secret, part.split(":", 1)[1:] or [part])
            yield from [part] * (":" in part.strip(":"))  # with a password, however short


def each_text(data: Any, change: Callable[[Any], Any]) -> Any:
    """Return plain data with every text in it changed."""
    if isinstance(data, dict):
        return {each_text(key, change): each_text(value, change) for key, value in data.items()}
    if isinstance(data, list | tuple) and data and not isinstance(data[0], float):
        return type(data)(each_text(item, change) for item in data)
    return change(data) if isinstance(data, str | bytes) else data


class Secrets:
    def __init__(self, variables: Iterable[tuple[str, str]] = ()) -> None:
        self._values: list[str] = []  # the longest first
        self.names: dict[str, str] = {}  # of each secret's alias: its variable's name, or a number
        for name, value in variables:
            self.add_variable(name, value)

    def add(self, values: Iterable[str]) -> None:
        if new := set(values).difference(self._values):
            self._values = sorted([*self._values, *new], key=lambda value: (-len(value), value))

    def add_variable(self, name: str, value: str) -> None:
        if is_secret_variable(name) and may_be_secret(value := value.strip()):
            self.add([value])
            self.names.setdefault(value, name)
        self.add(secrets_in(value))

    def with_variables(self, variables: Iterable[tuple[str, str]]) -> "Secrets":
        """Return these secrets, and those of another process's environment."""
        both = Secrets(variables)
        both.add(self._values)
        both.names = self.names
        return both

    @property
    def values(self) -> list[str]:
        return self._values

    @property
    def longest(self) -> int:
        return max((len(value.encode(errors="replace")) for value in self._values), default=0)

    def mask(self, data: Any, shortest: int = SHORTEST) -> Any:
        """Return data with each known secret as stars of its length, so that files keep their layout."""
        values = [
            value for value in self._values if len(value) >= shortest
        ]  # a binary file may hold any other
        return each_text(data, lambda text: starred(text, values)) if values else data

    def mask_output(self, data: Any) -> Any:
        """Mask what a program has said, which may also show secrets that were not known."""

        def masked(text: Any) -> Any:
            found = secrets_in(text if isinstance(text, str) else text.decode(errors="replace"))
            return starred(text, sorted({*self._values, *found}, key=len, reverse=True))

        return each_text(data, masked)

    def mask_name(self, name: str, taken: Container[str]) -> str:
        """Return a file's name without secrets. Names that masking makes equal are kept apart."""
        masked: str = self.mask(name)
        while masked in taken:
            masked += "~"
        return masked

    def mask_so_far(self, data: bytes) -> bytes:
        """Mask output that goes on, and so may end within a secret."""
        masked: bytes = self.mask_output(data)
        for raw in (value.encode(errors="replace") for value in self._values):
            begun = max(count for count in range(len(raw)) if data.endswith(raw[:count]))
            masked = masked[: len(masked) - begun] + b"*" * begun
        return masked

    def hide(self, data: Any, number: Callable[[str], str]) -> Any:
        """Return data with an alias for each secret, so that values that differ only in one stay apart."""

        def alias(match: re.Match[str]) -> str:
            if match[0] not in self.names:
                self.names[match[0]] = number(match[0])
            return f"[secret:{self.names[match[0]]}]"

        if not self._values:
            return data
        pattern = re.compile("|".join(map(re.escape, self._values)))
        return each_text(data, lambda text: pattern.sub(alias, text))

    def reveal(self, data: Any) -> Any:
        """Undo `hide`. Raise `BadInput` if this start has not been given one of the secrets."""
        known: Mapping[str, str] = {name: value for value, name in self.names.items()}

        def value(match: re.Match[str]) -> str:
            if match[1] not in known:
                source = "the sweep's file or a secret variable" if match[1].isdigit() else f"${match[1]}"
                raise BadInput(f"the run does not store {match[0]} in {match.string!r}; put it in {source}")
            return known[match[1]]

        return each_text(data, lambda text: ALIAS.sub(value, text) if "[secret:" in text else text)


def starred(text: Any, values: Iterable[str]) -> Any:
    for value in values:
        raw = value if isinstance(text, str) else value.encode(errors="replace")
        text = text.replace(raw, ("*" if isinstance(text, str) else b"*") * len(raw))
    return text
