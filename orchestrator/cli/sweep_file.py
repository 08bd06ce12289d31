"""Finding the sweep that a name or a path stands for."""

import sys
import traceback
from pathlib import Path

import orchestrator
from orchestrator.errors import BadInput, unknown
from orchestrator.sweep import Sweep
from orchestrator.trial import loading


def bundled() -> dict[str, Path]:
    engine = Path(orchestrator.__file__).parent
    folder = engine / "studies" if (engine / "studies").is_dir() else engine.parent / "sweeps"
    return {file.stem: file for file in sorted(folder.glob("*.py"))}


def load_sweep(name: str) -> Sweep:
    path = Path(name).expanduser()
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise BadInput(f"there is no file {name}")
        if name not in bundled():
            raise unknown("study", name, bundled())
        path = bundled()[name]
    return from_python(path.resolve())


def from_python(path: Path) -> Sweep:
    sys.path.insert(0, str(path.parent))
    loading.importing = True
    try:
        module = loading.import_file(path)
    except BadInput:
        raise
    except Exception as error:
        ours = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        line = f", line {ours[-1].lineno}" if ours else ""
        raise BadInput(f"{path}{line}: {type(error).__name__}: {error}") from error
    finally:
        loading.importing = False
    sweeps = {name: value for name, value in vars(module).items() if isinstance(value, Sweep)}
    if "sweep" not in sweeps and len(sweeps) != 1:
        raise BadInput(f"{path} must define one Sweep, or call one of them `sweep`; it has {len(sweeps)}")
    return sweeps.get("sweep") or next(iter(sweeps.values()))
