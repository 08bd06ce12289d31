"""`--git`: the revisions that a sweep compares, and what nodes need to make them."""

import os
import re
import shlex
import stat
import sys
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.environments.checkout import FixedFile, Shipment
from orchestrator.environments.repository import WORKING_TREE, Repository, value_of
from orchestrator.errors import BadInput
from orchestrator.model import placeholders, variables
from orchestrator.model.placeholders import SEVERAL
from orchestrator.model.plan import Plan
from orchestrator.model.revisions import COMMIT, Revision, line_between
from orchestrator.plan import code
from orchestrator.plan.definition import SweepDefinition
from orchestrator.plan.options import Options
from orchestrator.plan.source import LARGEST_BUNDLE, Source

INSTALLS = re.compile(r"\bpip3? +install\b|\bsetup\.py +(install|develop)\b")
INSTALLS_APART = re.compile(r"--target|--prefix| -t |venv")
QUOTING: dict[str, Callable[[str], str]] = {  # for a value within each kind of quotes
    "'": lambda text: text.replace("'", "'\\''"),
    '"': lambda text: re.sub(r'[\\"$`]', r"\\\g<0>", text),
}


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


def build_axes(line: str, given: Container[str]) -> list[str]:
    return [*placeholders.names(line, given), *(m["name"] for m in SEVERAL.finditer(line))]


def build_line(line: str, values: Mapping[str, Any]) -> str:
    """Return `--build` with a config's values. Each is quoted for its place, so none runs as code."""
    filled = []
    for piece in re.findall(rf"{variables.PIECE}|\s|.", line, re.DOTALL):
        quote = QUOTING.get(piece[0], shlex.quote)
        texts = {axis: None if value is None else quote(str(value)) for axis, value in values.items()}
        first, *rest = SEVERAL.split(piece)
        filled.append(placeholders.fill(first, texts))
        for axis, switched, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            words = placeholders.several(axis, switched, values[axis])
            filled += [" ".join(map(quote, words)), placeholders.fill(after, texts)]
    return "".join(filled)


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

    def refuse_own_checkout(self, texts: Iterable[str]) -> None:
        """Refuse a whole path to code or a program in the user's checkout, which all revisions would run."""
        fixed = [Path(name).resolve() for name in self._options.fixed]
        for text in {path for word in texts for path in re.findall(r"(?<![^\s=:'\"])[/~][^\s:'\"]+", word)}:
            path = code.path_of(text, self._root)
            if not self.is_revised(path) or any(map(path.is_relative_to, fixed)):
                continue
            in_venv = any((folder / "pyvenv.cfg").exists() for folder in path.parents)
            is_program = path.is_file() and os.access(path, os.X_OK) and not in_venv
            if is_program or self._repository.git.entries(
                "--literal-pathspecs", "ls-files", "-z", "--", str(path)
            ):
                raise BadInput(
                    f"{text} is your own checkout's at every revision. Write it as a relative path to get "
                    "the revision's, or name it with --fixed"
                )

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
            fixed_paths=paths,
            fixed=self._read(paths),
            sweep_file=os.path.normpath(Path(home, self._sweep_file.name)) if self._sweep_file else None,
        )
        beside = {os.path.normpath(Path(home, name)): content for name, content in source.beside.items()}
        facts = source.code | {"--fixed": code.digest([shipment.recipe])}
        facts |= {"--build": f"{self._options.build} in {home}"} if self._options.build else {}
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
