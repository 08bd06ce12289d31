"""Links from the page to the files of its run folder."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pyarrow.compute as pc

from orchestrator.analysis.run_data import RunData
from orchestrator.model.config import grouped
from orchestrator.report.text import short

MOST_CONFIGS, MOST_TRIALS, MOST_FILES = 200, 10, 10  # in the page, of a config, and of a trial


def inside(folder: Path, name: str) -> Path | None:
    """Return a path in the folder. One from somebody else must not get other files into a report."""
    path = (folder / name).resolve()
    return path if path.is_relative_to(folder.resolve()) else None


def link(folder: Path, page: Path, name: str) -> str:
    """Return the address of a run folder's file. It is relative, so that the folder can be moved."""
    return quote(os.fsencode(os.path.relpath(folder.resolve() / name, page.parent.resolve())))


@dataclass(frozen=True)
class Kept:
    """A trial's artifacts."""

    repeat: int
    folder: str  # in the run folder
    files: list[str]  # in that one
    more: int


@dataclass(frozen=True)
class Artifacts:
    config: str
    trials: list[Kept]
    more: int

    @property
    def has_files(self) -> bool:
        return any(trial.files for trial in self.trials)


def artifacts(run_data: RunData) -> tuple[list[Artifacts], int]:
    """Return the artifacts of each config that has some, and how many more configs do."""
    trials = run_data.counted_trials.select(["config__id", "trial__repeat", "trial__artifacts"])
    rows = trials.filter(pc.is_valid(trials["trial__artifacts"])).to_pylist()
    by_config = grouped(rows, lambda row: row["config__id"])
    plan, found = run_data.plan, []
    keys = [key for key in plan.configs if key in by_config]
    for key in keys[:MOST_CONFIGS]:
        own = sorted((row["trial__repeat"], row["trial__artifacts"]) for row in by_config[key])
        listed = [kept(run_data.folder.path, *trial) for trial in own[:MOST_TRIALS]]
        found.append(Artifacts(short(plan.label(plan.configs[key]), 300), listed, len(own) - len(listed)))
    return found, len(keys) - len(found)


def kept(folder: Path, repeat: int, name: str) -> Kept:
    path = inside(folder, name)
    files = sorted(str(f.relative_to(path)) for f in path.rglob("*") if f.is_file()) if path else []
    return Kept(repeat, name, files[:MOST_FILES], max(0, len(files) - MOST_FILES))
