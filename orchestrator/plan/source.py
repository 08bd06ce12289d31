"""A subject's code, packed so that a worker with no shared file system can import it."""

import base64
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.errors import BadInput

LARGEST_DATA_FILE = 2**20
LARGEST_BUNDLE = 50 * 2**20

IsRevised = Callable[[Path], bool]  # whether trials take a file from their revision, so that it is not packed


def never(file: Path) -> bool:
    return False


@dataclass(frozen=True)
class Source:
    home: str  # the sweep file's folder on the driver
    beside: dict[str, bytes]  # files in it, by relative path
    task: dict[str, str]  # how a worker finds the function
    code: dict[str, str]  # for the recipe: each thing that decides what a trial does, as text or as a digest
    inputs: frozenset[Path] = frozenset()  # for the recipe: the paths that the code names, if they exist
    packages: dict[str, bytes] = field(default_factory=dict)  # the task's own package, if it lies elsewhere
    prepare: dict[str, str] | None = None
    preload: list[str] = field(default_factory=list)
    argv: list[str] | None = None
    settings: list[dict[str, Any]] = field(default_factory=list)  # changed in the driver after the import
    warnings: list[str] = field(default_factory=list)
    secret_variables: list[str] = field(default_factory=list)  # that trials need from the driver
    within: str = "."  # where `home` is a revision's root: the folder in it that trials take for theirs


def pickled(function: Callable[..., Any]) -> dict[str, str]:
    """Return how a worker gets a function that no file of the user's defines."""
    import cloudpickle

    try:
        return {"pickle": base64.b64encode(cloudpickle.dumps(function)).decode()}
    except Exception as error:
        raise BadInput(
            f"the task cannot be sent to a worker ({error}); define it at the top of a file"
        ) from None


def tree(path: Path) -> list[Path]:
    """A module, or a package with its code and its small data files."""
    if path.is_file():
        return [path]
    files = [file for file in path.rglob("*") if file.is_file()]
    visible = [
        f for f in files if not any(p.startswith((".", "__pycache__")) for p in f.relative_to(path).parts)
    ]
    return [file for file in visible if file.suffix == ".py" or file.stat().st_size <= LARGEST_DATA_FILE]


def read(files: Iterable[Path], root: Path, is_revised: IsRevised = never) -> dict[str, bytes]:
    files = [file for file in files if not is_revised(file)]
    if sum(file.stat().st_size for file in files) > LARGEST_BUNDLE:
        raise BadInput(
            f"the task's modules in {root} exceed the {LARGEST_BUNDLE // 2**20} MiB that travel to workers; "
            "install them on the workers, and call them from a task in the sweep file"
        )
    return {str(file.relative_to(root)): file.read_bytes() for file in files}
