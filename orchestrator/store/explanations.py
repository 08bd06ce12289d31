"""A run folder's explanations: for each explained config, a text and the traces behind it."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from orchestrator.model.profile import SUFFIX, Profile
from orchestrator.store.folder import Folder

FOLDER, TEXT = "explanations", "explanation.txt"


@dataclass(frozen=True)
class SavedExplanation:
    text: str
    traces: list[str]  # paths within the run folder


def profiles_in(artifacts: Path) -> list[Profile]:
    """Return a profiled trial's profiles in their order, each with the whole path of its trace."""
    found = [json.loads(file.read_bytes()) for file in sorted(artifacts.glob(f"*{SUFFIX}"))]
    return [Profile(**data | {"trace": str(artifacts / data["trace"])}) for data in found]


def save(folder: Folder, key: str, text: str, traces: Mapping[str, str]) -> list[Path]:
    """Replace a config's explanation. `traces` has the file to copy for each name. Return the copies."""
    target = folder.path / FOLDER / key
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    copies = [Path(shutil.copy(file, target / name)) for name, file in traces.items() if Path(file).exists()]
    (target / TEXT).write_text(text, "utf-8", errors="replace")
    return copies


def read(folder: Folder) -> list[SavedExplanation]:
    found = []
    for text in sorted(folder.path.glob(f"{FOLDER}/*/{TEXT}")):
        traces = [str(file.relative_to(folder.path)) for file in sorted(text.parent.glob("*.json.gz"))]
        found.append(SavedExplanation(text.read_text("utf-8"), traces))
    return found
