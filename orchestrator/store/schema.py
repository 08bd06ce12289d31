"""The format of run.json and of the journal's lines: the model's dataclasses, as pydantic spells them.

docs/reference/run-folder.schema.json has their JSON Schema, and a test fails when the two differ. Once a
format is released, a change to one of these types needs the next format, and a step in `migrate`.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

from orchestrator.model.output import OutputCheck
from orchestrator.model.plan import Plan
from orchestrator.model.trial import Exclusion, Trial
from orchestrator.version import VERSION

FORMAT = 3

Stored = TypeVar("Stored")


@dataclass(frozen=True)
class Start:
    """How the run was last started, so that `explain` can load its sweep again."""

    folder: str | None = None  # the working directory
    file: str | None = None  # the sweep's, unless it came from flags or a notebook
    options: dict[str, Any] = field(default_factory=dict)  # those that decide how a trial runs


@dataclass(frozen=True, kw_only=True)
class RunManifest:
    """run.json."""

    raysweep_format: int = FORMAT
    version: str = VERSION
    command: str | None = None  # as `sys.argv` had it at the last start
    start: Start = field(default_factory=Start)
    recipes: dict[str, dict[str, str]] = field(default_factory=dict)  # what its trials ran with, by digest
    # The ids that do not follow from their configs' typed text, by a digest of the config's values.
    ids: dict[str, str] = field(default_factory=dict)
    plan: Plan


@dataclass(frozen=True, kw_only=True)
class JournalLine:
    """One of: a trial, a comparison of outputs, trials that stop counting, or derived values."""

    raysweep_format: int = FORMAT  # a resumed journal has lines of several formats
    trial: Trial | None = None
    check: OutputCheck | None = None
    exclude: list[str] = field(default_factory=list)  # the ids of earlier trials
    exclusion: Exclusion | None = None  # of `trial`, or of those in `exclude`
    derived: dict[str, dict[str, Any]] | None = None  # see `Derived`


adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def load(kind: type[Stored], data: Any) -> Stored:
    """Return parsed JSON of today's format as a `kind`. Raise `ValueError` if it is none."""
    return adapter(kind).validate_python(data)


def dump(value: Any) -> bytes:
    """Return one line of JSON. Python's own encoder writes it, since that keeps NaN and infinity."""
    data = adapter(type(value)).dump_python(value, warnings=False)
    if isinstance(value, JournalLine):  # so that its keys say what kind of line it is
        data = {key: part for key, part in data.items() if part}
    return json.dumps(data, separators=(",", ":"), default=list).encode()
