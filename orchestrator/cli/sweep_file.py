"""Finding the sweep that a name or a path stands for."""

import importlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from orchestrator.cli import hidden_tasks
from orchestrator.errors import BadInput, unknown
from orchestrator.plan.definition import Origin, SweepDefinition
from orchestrator.plan.grid import Grid, grid
from orchestrator.trial import loading


def bundled() -> dict[str, Path]:
    engine = Path(__file__).parents[1]
    folder = engine / "studies" if (engine / "studies").is_dir() else engine.parent / "sweeps"
    return {file.stem: file for file in sorted(folder.glob("*.py"))}


def find(name: str, folder: Path) -> Path:
    path = Path(name).expanduser()
    if (folder / path).is_file():
        return (folder / path).resolve()
    if path.suffix or len(path.parts) > 1:
        raise BadInput(f"there is no file {folder / path}")
    if name not in bundled():
        raise unknown("study", name, bundled())
    return bundled()[name].resolve()


def python_sweep(name: str, folder: Path = Path()) -> SweepDefinition:
    path = find(name, folder)
    if path in [study.resolve() for study in bundled().values()]:
        hidden_tasks.refuse_if_hidden(f"the {path.stem} study")
    with importing(path.parent, str(path)):
        module = loading.import_file(path)
    sweeps = {name: value for name, value in vars(module).items() if isinstance(value, SweepDefinition)}
    if "sweep" not in sweeps and len(sweeps) != 1:
        raise BadInput(f"{path} must define one Sweep, or call one of them `sweep`; it has {len(sweeps)}")
    return sweeps.get("sweep") or next(iter(sweeps.values()))


def of_function(reference: str, folder: Path) -> SweepDefinition:
    """A sweep, with no axes yet, of `file.py:function` or `module:function`."""
    place, _, name = reference.rpartition(":")
    beside = folder / f"{place}.py"
    file = find(place, folder) if place.endswith(".py") else beside if beside.is_file() else None
    with importing(file.parent if file else folder, str(file or place)):
        module = loading.import_file(file) if file else importlib.import_module(place)
    functions = {key: value for key, value in vars(module).items() if callable(value)}
    if name not in functions:
        raise unknown(f"function in {place}:", name, functions)
    return sweep_of(functions[name], grid(), file)


def sweep_of(task: Any, configs: Grid, file: Path | None = None, **question: Any) -> SweepDefinition:
    """A sweep that raysweep builds for the user. It would otherwise take this module for its sweep file."""
    sweep = SweepDefinition(task, configs, **question)
    sweep.origin = Origin(file)
    return sweep


@contextmanager
def importing(folder: Path, name: str) -> Iterator[None]:
    sys.path.insert(0, str(folder))
    loading.importing = True
    try:
        yield
    except BadInput:
        raise
    except Exception as error:
        if isinstance(error, ImportError) and hidden_tasks.is_ours(error.name):
            hidden_tasks.refuse_if_hidden(name)
        ours = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == name]
        line = f", line {ours[-1].lineno}" if ours else ""
        raise BadInput(f"{name}{line}: {type(error).__name__}: {error}") from error
    finally:
        loading.importing = False
