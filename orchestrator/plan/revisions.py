"""`--git`: the revisions that a sweep compares, and what nodes need to make them."""

import os
import re
import stat
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from orchestrator.environments.checkout import FixedFile, Shipment
from orchestrator.environments.repository import WORKING_TREE, Repository, value_of
from orchestrator.errors import BadInput
from orchestrator.model.plan import Plan
from orchestrator.model.revisions import COMMIT, Revision, line_between
from orchestrator.plan import code
from orchestrator.plan.definition import SweepDefinition
from orchestrator.plan.options import Options
from orchestrator.plan.source import LARGEST_BUNDLE, Source

INSTALLS = re.compile(r"\bpip3? +install\b|\bsetup\.py +(install|develop)\b")
INSTALLS_APART = re.compile(r"--target|--prefix| -t |venv")


def repository_of(sweep: SweepDefinition) -> Repository:
    """Return the repository that the sweep is started in, or else the one that holds its file."""
    file = sweep.origin.file
    return Repository(Path.cwd(), *([file.parent] if file else []))


class Revisions(NamedTuple):
    commits: dict[str, Revision]  # by their values on the axis
    axes: dict[str, list[str]]  # that multiply the grid. The first commit there is the baseline


def names_of(options: Options) -> list[str]:
    """Return the revisions and ranges that `--git` names."""
    if options.build and INSTALLS.search(options.build) and not INSTALLS_APART.search(options.build):
        raise BadInput(
            "--build would install each revision over the last, into your own environment. Build in place, "
            "as with `python setup.py build_ext --inplace`; Python code needs no build"
        )
    given = options.git.split(",") if isinstance(options.git, str) else options.git
    names = [name.strip() for name in given or ()]
    if not names or not all(names):
        raise BadInput("--git takes names such as main,HEAD, or a range such as v1.0..HEAD")
    return names


def resolve(sweep: SweepDefinition, options: Options) -> Revisions:
    """Return the revisions that `--git` names now."""
    if options.git is None:
        return Revisions({}, {})
    names, repository = names_of(options), repository_of(sweep)
    found = [revision for name in names for revision in named(repository, name)]
    revisions: dict[str, Revision] = {}
    for revision in found:
        revisions.setdefault(value_of(revision), revision)
    if len(found) > len(revisions) == 1:
        raise BadInput(
            f"--git: {' and '.join(names)} are the same commit. The working tree is called `{WORKING_TREE}`"
        )
    return Revisions(revisions, {COMMIT: list(revisions)})


def named(repository: Repository, name: str) -> list[Revision]:
    """Return one revision, or those on the main line of a range, with both of its ends."""
    if ".." not in name:
        return [repository.revision(name)]
    commits, old, new = in_range(repository, name)
    return [commits[value] for value in line_between(commits, old, new)]


def in_range(repository: Repository, text: str) -> tuple[dict[str, Revision], str, str]:
    """Return all commits of OLD..NEW with their parents, and the values of its two ends."""
    first, _, last = text.partition("..")
    if not first or last.startswith("."):
        raise BadInput(f"--git {text}: a range is two commits with two dots between them, such as v1.0..HEAD")
    old, new = repository.revision(first), repository.revision(last or "HEAD")
    if old.commit == new.commit:
        raise BadInput(f"--git {text}: its two ends are the same commit")
    return {value_of(one): one for one in repository.between(old, new)}, value_of(old), value_of(new)


class Shipping:
    """Decides which of the user's files come from each revision, and packs the rest."""

    def __init__(self, sweep: SweepDefinition, plan: Plan, options: Options, sweep_file: Path | None) -> None:
        """`sweep_file` is the Python file that defines the task's sweep, if the task is a function."""
        self._plan, self._options, self._sweep_file = plan, options, sweep_file
        self._repository = repository_of(sweep)
        self._root = self._repository.root
        self._untracked = self._repository.untracked()

    def is_revised(self, file: Path) -> bool:
        """Return whether trials take a file from their revision. A script that git lacks is in none."""
        is_new_script = file in self._untracked and file.name.endswith(code.SCRIPTS)
        return file.is_relative_to(self._root) and file != self._sweep_file and not is_new_script

    def shipped(self, source: Source) -> tuple[Source, Shipment]:
        """Return what nodes need, with a source whose files are named from the repository's root."""
        plan, cwd = self._plan, self._inside(Path.cwd()) or "."
        home = self._inside(Path(source.home)) or cwd
        paths = [self._fixed_path(Path(name)) for name in self._options.fixed]
        on_path = filter(
            None, (self._inside(Path(folder)) for folder in sys.path if "site-packages" not in folder)
        )
        shipment = Shipment(
            root=str(self._root),
            home=home,
            cwd=cwd,
            import_roots=list(dict.fromkeys([*on_path, "src", "."])),
            commits={value: revision.commit for value, revision in plan.revisions.items()},
            packs=self._repository.packs(plan.revisions.values()),
            build=self._options.build,
            fixed_paths=paths,
            fixed=self._read(paths),
            sweep_file=os.path.normpath(Path(home, self._sweep_file.name)) if self._sweep_file else None,
        )
        beside = {os.path.normpath(Path(home, name)): content for name, content in source.beside.items()}
        facts = source.code | {"--build or --fixed": code.digest([shipment.recipe])}
        warnings = source.warnings + [
            f"{'.'.join([setting['module'], *setting['path']])} has the driver's value at every revision"
            for setting in source.settings
            if setting["module"] != "__main__"
        ]
        return replace(source, warnings=warnings, beside=beside, code=facts), shipment

    def _inside(self, path: Path) -> str | None:
        """Return a path from the repository's root, or None if it lies elsewhere."""
        path = path.resolve()
        return str(path.relative_to(self._root)) if path.is_relative_to(self._root) else None

    def _fixed_path(self, path: Path) -> str:
        inside = self._inside(path)
        if not path.exists():
            raise BadInput(f"--fixed {path}: there is no such file or folder")
        if inside in (None, "."):
            raise BadInput(f"--fixed {path}: it must be a part of the repository {self._root}")
        return str(inside)

    def _read(self, paths: Iterable[str]) -> dict[str, FixedFile]:
        """Read these files and folders. What git ignores in a folder is left out, unless that is all."""
        files = [file for path in paths for file in self._repository.files_in(path)]
        files = [file for file in files if file.is_file() and "__pycache__" not in file.parts]
        if sum(file.stat().st_size for file in files) > LARGEST_BUNDLE:
            raise BadInput(
                f"--fixed takes up to {LARGEST_BUNDLE >> 20} MiB; name larger data by its whole path"
            )
        return {
            str(file.relative_to(self._root)): FixedFile(file.read_bytes(), stat.S_IMODE(file.stat().st_mode))
            for file in files
        }
