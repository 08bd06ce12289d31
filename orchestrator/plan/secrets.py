"""Finding a sweep's secrets before anything is stored, and numbering those that configs hold."""

import hashlib
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from pathlib import Path, PurePath
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.model import placeholders
from orchestrator.model.secrets import (
    ALWAYS,
    Secrets,
    is_secret_name,
    may_be_secret,
    named_values,
    secrets_in,
)
from orchestrator.plan.axes import InFile
from orchestrator.plan.definition import SweepDefinition
from orchestrator.plan.grid import values_of
from orchestrator.plan.options import Options

SURELY = re.compile(rf"{ALWAYS.pattern}|token$|(access|api).?key")


class SweepSecrets:
    """The secrets of the environment, the command line and the sweep.

    A config holds an alias in place of a secret, and nothing that is derived from it. So that a number means
    the same secret at the next start, the user's own cache notes which digest has it.
    """

    def __init__(self, sweep: SweepDefinition, options: Options, run: int) -> None:
        """`run` is the run's seed, which tells its numbers from those of any other."""
        self.run, self.known = run, Secrets(sorted(os.environ.items()))
        caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        self._file, self._digests = caches / "raysweep" / "secrets" / str(run), []
        with suppress(OSError):
            self._digests = self._file.read_text().split()
        self._doubtful = Secrets()
        self._secret_axes: set[str] = set()
        self._is_remembered = bool(self._digests)
        grid = sweep.chosen_grid(options.quick)
        axes = [(axis, values) for axis in grid.axes() for values in values_of(grid, axis)]
        axes += options.overrides.items()
        for name, written in [("", [sweep.task, sweep.server, options.build, options.packages]), *axes]:
            self._find(name, written)
        self.known.add(secrets_in(shlex.join(word for word in sys.argv if "," not in word)))
        for value in (value for value in self.known.values if self._digest(value) in self._digests):
            self.known.names[value] = self._number(value)
        self._hidden: dict[tuple[str, str], str] = {}
        for axis, text in (pair for name, values in axes for pair in named_texts(name, values)):
            self.hide(axis, text)

    def _find(self, name: str, written: Any) -> None:
        for key, text in named_texts(name, written):
            is_secret = is_secret_name(key) or key in self._secret_axes
            for flag, value in [*named_values(text), *[(key, text)] * is_secret]:
                self._secret_axes.update(placeholders.names(value))
                self.known.add([value] * may_be_secret(value))
                self._doubtful.add([value] * (may_be_secret(value) and not SURELY.search(flag.lower())))
            self.known.add(secrets_in(text))

    def for_recipe(self, text: str) -> str:
        """Return a fact without its secrets. A new API key is no change, but `--key` may be any setting."""
        self._doubtful.names = self.known.names
        return re.sub(r"\*{3,}", "***", self.known.mask(self._doubtful.hide(text, self._number), shortest=0))

    def hide(self, name: str, value: Any) -> Any:
        """Return an axis's or an option's value with an alias for each secret."""
        if isinstance(value, int | float | None):
            return value
        if not isinstance(value, str):
            self._find(name, value)
            return self.known.hide(value, self._number)
        if (name, value) not in self._hidden:  # a large grid repeats a few values very often
            self._find(name, value)
            self._hidden[name, value] = self.known.hide(value, self._number)
        return self._hidden[name, value]

    def check_known(self, stored: Any) -> None:
        """Raise `BadInput` unless this start has every secret that a stored value stands for."""
        self.known.reveal(stored)
        for _, text in named_texts("", stored) if not self._is_remembered else ():
            if re.search(r"\[secret:\d", text) and text not in self._hidden.values():
                raise BadInput(f"the run does not store the secret in {text!r}; put it in the sweep's file")

    def _digest(self, value: str) -> str:
        return hashlib.sha256(f"{self._file.name} {value}".encode(errors="replace")).hexdigest()

    def _number(self, value: str) -> str:
        if (digest := self._digest(value)) not in self._digests:
            self._digests.append(digest)
            with suppress(OSError):  # without the file, numbers follow the grid's order
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._file.write_text("\n".join(self._digests))
        return str(self._digests.index(digest) + 1)


def named_texts(name: str, written: Any) -> Iterator[tuple[str, str]]:
    """Yield every text in something that the user wrote, with the name that it stands under."""
    if isinstance(written, str | PurePath):
        yield name, str(written)
    elif isinstance(written, InFile):
        yield from named_texts(name, written.value)
    elif isinstance(written, list | tuple):
        for item in written:
            yield from named_texts(name, item)
    elif isinstance(written, dict) or (is_dataclass(written) and not callable(written)):
        for key, item in (written if isinstance(written, dict) else vars(written)).items():
            yield from named_texts(str(key), item)
