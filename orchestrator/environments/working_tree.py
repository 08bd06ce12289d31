"""Committing the working tree and its submodules into a temporary store.

Equal files give an equal commit, so a sweep resumes until one is edited.
"""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from orchestrator.environments.git import ON_OWN_INDEX, Git, listed

LARGEST_UNTRACKED = 2**20  # a larger file is data, and no part of the working tree's revision


@dataclass(frozen=True)
class WorkingTree:
    git: Git  # one that sees the commit
    commit: str
    head: str
    is_edited: bool


def commit(root: Path, scratch: Path) -> dict[Path, WorkingTree]:
    """Return a snapshot of `root` and of each submodule in it, by folder. They last as long as `scratch`."""
    users, own = Git(root), Path(tempfile.mkdtemp(dir=scratch))
    head, time, head_tree = users("rev-list", "-1", "--format=%ct %T", "HEAD", "--").split()[1:]
    (own / "objects" / "info").mkdir(parents=True)
    (own / "objects" / "info" / "alternates").write_bytes(os.fsencode(users.path("objects")))
    variables = {"GIT_OBJECT_DIRECTORY": str(own / "objects"), "GIT_INDEX_FILE": str(own / "index")}
    for role in ("AUTHOR", "COMMITTER"):
        variables |= {f"GIT_{role}_NAME": "raysweep", f"GIT_{role}_EMAIL": ""}
        variables[f"GIT_{role}_DATE"] = f"@{time} +0000"
    git, settings = Git(root, variables), (*ON_OWN_INDEX, "-c", "core.sparseCheckout=false")

    snapshots: dict[Path, WorkingTree] = {}
    tracked, as_they_are = [], {}
    for entry in users.entries("ls-files", "-z", "--stage", "-t"):
        about, _, path = entry.partition("\t")
        tag, mode, name, _ = about.split()
        if mode == "160000" and (root / path / ".git").exists():
            snapshots |= commit(root / path, scratch)
            inner = snapshots[root / path]
            as_they_are[path] = f"{mode} {inner.commit if inner.is_edited else inner.head}"
        elif (mode == "160000" and (root / path).is_dir()) or (
            tag == "S" and not os.path.lexists(root / path)
        ):
            as_they_are[path] = f"{mode} {name}"  # not checked out, which is no deletion
        else:
            tracked.append(path)

    git(*settings, "read-tree", "HEAD")
    paths = [*git.entries(*settings, "ls-files", "-z"), *tracked, *new_files(users)]
    update = (*settings, "update-index", "--add", "--remove", "--replace", "-z")
    git(*update, "--stdin", stdin=listed(path for path in dict.fromkeys(paths) if path not in as_they_are))
    git(*update, "--index-info", stdin=listed(f"{about}\t{path}" for path, about in as_they_are.items()))
    tree = git(*settings, "write-tree", "--missing-ok")
    made = git("commit-tree", "--no-gpg-sign", "-p", head, "-m", "The working tree", tree)
    return snapshots | {root: WorkingTree(git, made, head, tree != head_tree)}


def untracked(git: Git) -> set[Path]:
    return {git.folder / name for name in git.entries("ls-files", "-z", "--others", "--exclude-standard")}


def new_files(git: Git) -> list[str]:
    """Return the untracked files that belong to the working tree's revision, from the root."""
    files = untracked(git)
    runs = {file.parent for file in files if file.name in ("run.json", "journal.jsonl", ".lock")}
    runs.discard(git.folder)
    found = []
    for file in sorted(files):
        is_output = "__pycache__" in file.parts or not runs.isdisjoint(file.parents)
        if not is_output and (
            file.is_symlink() or (file.is_file() and file.stat().st_size <= LARGEST_UNTRACKED)
        ):
            found.append(str(file.relative_to(git.folder)))
    return found
