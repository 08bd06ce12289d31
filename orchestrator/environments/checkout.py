"""Checking a revision out on a node, from what the driver has sent."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from orchestrator.environments.git import Git, GitFailed, listed
from orchestrator.model.config import identity

# A node's own settings, such as its hooks and filters, must not change the files.
PLAIN = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
    "GIT_CONFIG_PARAMETERS": "",
    "GIT_ATTR_NOSYSTEM": "1",
}
GLOBAL_ATTRIBUTES = "info/global-attributes"


@dataclass(frozen=True)
class CloneState:
    """What a checkout takes from the user's clone, beside its commit."""

    settings: dict[str, str]  # such as core.autocrlf
    files: dict[str, str]  # in .git: attributes, the patterns of a sparse checkout, a shallow history's end
    tags: dict[str, str]


@dataclass(frozen=True)
class Tree:
    """A repository or a submodule at one commit."""

    commit: str
    head: str  # differs for a working tree, whose edits stay uncommitted
    clone: CloneState
    filtered: dict[str, str | None]  # the digest of what LFS or a filter gives for a path; None leaves it out
    submodules: dict[str, "Tree"]


@dataclass(frozen=True)
class Packs:
    """The revisions' files and history."""

    trees: dict[str, Tree]  # by commit
    objects: list[bytes]  # git's packs
    contents: dict[str, bytes | Path]  # by digest. What is too large to send is a path on the driver
    digest: str  # of the objects' names


@dataclass(frozen=True)
class FixedFile:
    content: bytes
    mode: int


@dataclass(frozen=True)
class Shipment:
    """All that a node needs to make any revision of a sweep. Paths are relative to the repository's root."""

    root: str  # of the user's own checkout, on the driver
    home: str  # where the task or the command is, and where the build runs
    cwd: str  # where the sweep was started
    import_roots: list[str]  # the folders from which Python imports the repository's modules
    commits: dict[str, str]  # the whole hash of each value of the axis
    packs: Packs
    fixed_paths: list[str]  # files and folders that are the working tree's in every revision
    fixed: dict[str, FixedFile]  # the files in those
    sweep_file: str | None  # it is the working tree's too, but no part of the build

    @cached_property
    def fixed_digests(self) -> dict[str, list[object]]:
        return {name: [sha256(file.content).hexdigest(), file.mode] for name, file in self.fixed.items()}

    @property
    def recipe(self) -> str:
        """A digest of what the sweep adds to each commit."""
        return identity([self.fixed_paths, self.fixed_digests])


def plain_git(folder: Path, commit: str) -> Git:
    return Git(folder, PLAIN | {"GIT_DEFAULT_HASH": "sha256" if len(commit) == 64 else "sha1"})


def unpack(packs: Packs, store: Path) -> None:
    """Make `store` a bare repository with the packs' objects."""
    git = plain_git(store, next(iter(packs.trees)))
    git("init", "--bare", "--template=")
    for pack in packs.objects:
        git("index-pack", "--stdin", stdin=pack)


def check_out(tree: Tree, contents: Mapping[str, bytes | Path], store: Path, folder: Path) -> None:
    """Make `folder` a clone at the tree's commit, in which a build can ask git where it is."""
    git, own = plain_git(folder, tree.commit), folder / ".git"
    git("init", "--template=")
    (own / "info").mkdir(exist_ok=True)
    for name, text in (tree.clone.files | {"objects/info/alternates": str(store / "objects")}).items():
        (own / name).write_bytes(os.fsencode(text))
    settings = {"core.attributesFile": str(own / GLOBAL_ATTRIBUTES), "submodule.active": ".", "gc.auto": "0"}
    for name, value in (tree.clone.settings | settings).items():
        git("config", name, value)
    tags = (f"create {name} {target}" for name, target in tree.clone.tags.items())
    git("update-ref", "--stdin", stdin=listed(tags, b"\n"))
    git("read-tree", "--reset", "-u", tree.commit)
    git("update-ref", "--no-deref", "HEAD", tree.head)
    for path, digest in tree.filtered.items():
        if digest is None:
            (folder / path).unlink()
        elif isinstance(content := contents[digest], bytes):
            (folder / path).write_bytes(content)
        elif content.is_file():
            shutil.copyfile(content, folder / path)
        else:
            raise GitFailed(f"{path} is in Git LFS and too large to send, so this node needs {content}")
    git("update-index", "--assume-unchanged", "-z", "--stdin", stdin=listed(tree.filtered))
    for path, submodule in tree.submodules.items():
        check_out(submodule, contents, store, folder / path)


def put_fixed(paths: list[str], files: Mapping[str, FixedFile], folder: Path) -> None:
    """Replace these paths of a checkout with the working tree's files."""
    for path in (folder / name for name in paths):
        if not path.parent.resolve().is_relative_to(folder):
            raise GitFailed(f"in this revision a link leads {path.relative_to(folder)} out of the repository")
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(file.content)
        (folder / name).chmod(file.mode)
