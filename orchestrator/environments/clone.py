"""Reading from one of the user's repositories, or submodules, what `git checkout` would give."""

import os
import re
import tempfile
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path

from orchestrator.environments.checkout import GLOBAL_ATTRIBUTES, CloneState
from orchestrator.environments.git import ON_OWN_INDEX, Git, listed

SHAPE_FILES = ("core.autocrlf", "core.eol", "core.symlinks", "core.sparsecheckout", "core.sparsecheckoutcone")
SUBMODULE = re.compile(r"\x00160000 commit (\w+)\t([^\0]*)")
ATTRIBUTES = re.compile(r"\x00100\d+ blob (\w+)\t(?:[^\0]*/)?\.gitattributes(?=\0)")
MODULES = re.compile(r"\x00100\d+ blob (\w+)\t\.gitmodules\0")


class Index:
    """A commit, read into a temporary index beside an empty working tree."""

    def __init__(self, clone: "Clone", commit: str) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=clone.scratch))
        variables = {"GIT_DIR": str(clone.git_dir), "GIT_WORK_TREE": str(self.folder)}
        variables |= {"GIT_INDEX_FILE": str(clone.scratch / "index"), "RAYSWEEP_ROOT": str(clone.git.folder)}
        self._git = Git(self.folder, {**clone.git.variables, **variables})
        (clone.scratch / "index").unlink(missing_ok=True)
        self("read-tree", commit)
        if clone.is_sparse:
            self("sparse-checkout", "reapply")
        self.files: dict[str, str] = {}  # the blob of each plain file that a checkout has
        self.others: dict[str, str] = {}  # its links and submodules
        for entry in self("ls-files", "-z", "--stage", "-t"):
            about, _, path = entry.partition("\t")
            tag, mode, name, _ = about.split()
            if tag != "S":
                (self.files if mode.startswith("100") else self.others)[path] = name

    def __call__(self, *arguments: str, paths: Iterable[str] = ()) -> list[str]:
        return self._git.entries(*ON_OWN_INDEX, *arguments, stdin=listed(paths))


class Listing:
    """The entries of a commit that say how to check it out."""

    def __init__(self, git: Git, commit: str) -> None:
        text = "\0" + os.fsdecode(git.bytes_of("ls-tree", "-r", "-z", "--full-tree", commit))
        self.submodules = {path: target for target, path in SUBMODULE.findall(text)}
        self.attributes: list[str] = ATTRIBUTES.findall(text)
        self.modules: list[str] = MODULES.findall(text)


class Clone:
    def __init__(self, git: Git, scratch: Path) -> None:
        # A node has no replacements, so it must get the objects that the hashes name.
        self.git, self.scratch = Git(git.folder, {**git.variables, "GIT_NO_REPLACE_OBJECTS": "1"}), scratch
        self.git_dir = git.path("HEAD").parent
        self.common_dir = git.path("config").parent  # a linked worktree shares it with the main one
        self.settings = git.settings()
        self.is_sparse = git.setting("core.sparseCheckout", "--bool") == "true"
        self._blobs: dict[str, bytes] = {}

    def blobs(self, names: Collection[str]) -> dict[str, bytes]:
        if new := list(set(names) - self._blobs.keys()):
            output, start = self.git.bytes_of("cat-file", "--batch", stdin=listed(new, b"\n")), 0
            for name in new:
                body = output.index(b"\n", start) + 1
                start = body + int(output[start:body].split()[2]) + 1
                self._blobs[name] = output[body : start - 1]
        return {name: self._blobs[name] for name in names}

    @cached_property
    def own_files(self) -> dict[str, str]:
        """The attributes and patterns that are in no commit, by their names in a node's .git."""
        usual = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "attributes").expanduser()
        users = self.git.folder / (self.git.setting("core.attributesFile", "--path") or usual)
        sources = {GLOBAL_ATTRIBUTES: [Path("/etc/gitattributes"), users]}
        for name in ["info/attributes", *["info/sparse-checkout"] * self.is_sparse]:
            sources[name] = [self.git.path(name)]
        return {
            name: "\n".join(os.fsdecode(file.read_bytes()) for file in files if file.is_file())
            for name, files in sources.items()
        }

    def may_filter(self, listing: Listing) -> bool:
        texts = [*map(os.fsdecode, self.blobs(listing.attributes).values()), *self.own_files.values()]
        return any("filter=" in text for text in texts)

    def history(self, commits: Collection[str]) -> tuple[list[str], CloneState]:
        """Return these commits with their ancestors, and the state to give their checkouts."""
        ancestors = dict.fromkeys(self.git("rev-list", "--stdin", stdin=listed(commits, b"\n")).split())
        output = self.git.bytes_of("for-each-ref", "--format=%(refname) %(objectname)", "refs/tags")
        tags = dict(os.fsdecode(line).split(" ") for line in output.splitlines())
        asked = listed((f"{name}^{{}}" for name in tags.values()), b"\n")
        targets = self.git("cat-file", "--batch-check=%(objectname)", stdin=asked).splitlines()
        tags = {name: tags[name] for name, target in zip(tags, targets, strict=True) if target in ancestors}
        files = dict(self.own_files)
        if cut := sorted(self.git.shallow_commits() & ancestors.keys()):
            files["shallow"] = "".join(f"{commit}\n" for commit in cut)
        settings = {name: self.settings[name] or "true" for name in SHAPE_FILES if name in self.settings}
        return list(ancestors), CloneState(settings, files, tags)

    def objects(self, listings: dict[str, Listing]) -> list[str]:
        """Return the trees and blobs that these commits' checkouts need, as `pack-objects` takes them."""
        options = ["--missing=print", *["--filter=blob:none"] * self.is_sparse]
        output = self.git.bytes_of(
            "rev-list", "--objects", "--no-walk", *options, "--stdin", stdin=listed(listings, b"\n")
        )
        found = dict.fromkeys(os.fsdecode(line).removeprefix("?") for line in output.split(b"\n") if line)
        for commit, listing in listings.items() if self.is_sparse else ():
            index = Index(self, commit)
            links = [name for path, name in index.others.items() if path not in listing.submodules]
            found |= dict.fromkeys([*index.files.values(), *links, *listing.attributes, *listing.modules])
        return list(found)
