"""The user's repository, as the driver reads it. Nothing here changes its files, index or branches."""

import tempfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from orchestrator.environments import working_tree
from orchestrator.environments.checkout import Packs
from orchestrator.environments.git import Git, GitFailed
from orchestrator.environments.packer import Packer
from orchestrator.errors import BadInput
from orchestrator.model.revisions import HASH_LENGTH, Revision

WORKING_TREE = "."
FORMAT = "--format=%H%x00%P%x00%ct%x00%s"


class Repository:
    def __init__(self, *folders: Path) -> None:
        """Open the repository of the first of these folders that lies in one."""
        for folder in folders:
            try:
                self.root = Path(Git(folder)("rev-parse", "--show-toplevel")).resolve()
                break
            except GitFailed as error:
                problem = error
        else:
            raise BadInput(f"--git needs a git repository to start in: {problem}")
        self.git = Git(self.root)

    def revision(self, name: str) -> Revision:
        """Return what a name stands for now."""
        if name == WORKING_TREE:
            head = self.revision("HEAD")
            with tempfile.TemporaryDirectory(prefix="raysweep-") as scratch:
                commit = working_tree.commit(self.root, Path(scratch))[self.root].commit
            return Revision(commit, "the working tree", head.time, name, (value_of(head),), True)
        try:
            commit = self.git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        except GitFailed:
            hint = f"; {self._shallow_hint()}" if self.git.shallow_commits() else ""
            raise BadInput(f"--git: {self.root} has no commit {name!r}{hint}") from None
        return replace(self._listed("--max-count=1", commit)[0], name=name)

    def between(self, old: Revision, new: Revision) -> list[Revision]:
        """Return the commits that `new` has and `old` lacks, and their parents. A parent comes first."""
        try:
            self.git("merge-base", "--is-ancestor", old.commit, new.commit)
        except GitFailed:
            if self._is_cut(old, new):
                raise BadInput(
                    f"--git: no history leads from {old.name} to {new.name}; {self._shallow_hint()}"
                ) from None
            raise BadInput(
                f"--git: {old.name} is not an ancestor of {new.name}. To compare the two, write "
                f"{old.name},{new.name}; a range can start at `git merge-base {old.name} {new.name}`"
            ) from None
        named = {old.commit: old, new.commit: new}
        found = self._listed("--boundary", "--topo-order", "--reverse", f"{old.commit}..{new.commit}")
        return [named.get(revision.commit, revision) for revision in found]

    def check_whole(self, old: Revision, new: Revision) -> None:
        """Refuse a range of which a shallow clone has cut off a part, such as a merged branch."""
        if self._is_cut(old, new):
            raise BadInput(f"--git: commits of {old.name}..{new.name} are missing; {self._shallow_hint()}")

    def _is_cut(self, old: Revision, new: Revision) -> bool:
        cut = self.git.shallow_commits()
        return bool(cut and cut.intersection(self.git("rev-list", f"{old.commit}..{new.commit}").split()))

    def _shallow_hint(self) -> str:
        command = self.git.advice("fetch", "--unshallow", "--tags", self.git.remote())
        return f"the clone is shallow, and {command} fetches the rest"

    def _listed(self, *arguments: str) -> list[Revision]:
        found = []
        for line in self.git("rev-list", FORMAT, "--encoding=UTF-8", *arguments, "--").split("\n")[1::2]:
            commit, parents, time, subject = line.split("\0", 3)
            short = tuple(parent[:HASH_LENGTH] for parent in parents.split())
            found.append(Revision(commit, subject, int(time), parents=short))
        return found

    def untracked(self) -> set[Path]:
        """Return the files that git neither tracks nor ignores."""
        return working_tree.untracked(self.git)

    def files_in(self, path: str) -> list[Path]:
        """Return a file, or a folder's files, without those that git ignores unless that leaves none."""
        start = self.root / path
        if not start.is_dir():
            return [start]
        listing, git = ("ls-files", "-z", "--cached", "--others"), Git(start)
        names = git.entries(*listing, "--exclude-standard") or git.entries(*listing)
        files = []
        for file in (start / name for name in names):  # a folder among them is a repository of its own
            files += (
                self.files_in(str(file)) if (file / ".git").exists() and not file.is_symlink() else [file]
            )
        return files

    def packs(self, revisions: Collection[Revision]) -> Packs:
        """Return what a node needs to check these revisions out."""
        commits = [revision.commit for revision in revisions]
        with tempfile.TemporaryDirectory(prefix="raysweep-") as scratch:
            try:
                snapshots = {}
                if any(revision.is_working_tree for revision in revisions):
                    snapshots = working_tree.commit(self.root, Path(scratch))
                    if snapshots[self.root].commit not in commits:
                        raise BadInput("--git: the working tree has changed since the sweep resolved it")
                return Packer(Path(scratch), snapshots).pack(self.root, commits)
            except GitFailed as error:
                raise BadInput(f"--git: {error}") from None


def value_of(revision: Revision) -> str:
    """Return the revision's value on the axis."""
    if revision.is_working_tree:
        return f"tree-{revision.commit[:7]}"
    return revision.commit[:HASH_LENGTH]
