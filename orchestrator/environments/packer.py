"""Packing revisions with all their submodules, for nodes that cannot see the user's repository."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.environments.checkout import Packs, Tree
from orchestrator.environments.clone import Clone, Index, Listing
from orchestrator.environments.filters import Filters
from orchestrator.environments.git import Git, GitFailed, listed
from orchestrator.environments.working_tree import WorkingTree
from orchestrator.errors import BadInput
from orchestrator.model.config import identity

MOST_SENT = 2**29  # bytes of LFS data, which every slot holds in memory


class Packer:
    def __init__(self, scratch: Path, snapshots: Mapping[Path, WorkingTree]) -> None:
        self._scratch, self._snapshots = scratch, snapshots
        self._objects: list[bytes] = []
        self._digests: list[str] = []
        self._contents: dict[str, bytes | Path] = {}
        self._clones: dict[Path, Clone] = {}
        self._holders: dict[tuple[Path, str, str], Clone] = {}

    def pack(self, root: Path, commits: Collection[str]) -> Packs:
        trees = self._trees(self._checked_out(root), commits)
        files = [
            (file.stat().st_size, key, file) for key, file in self._contents.items() if isinstance(file, Path)
        ]
        room = MOST_SENT
        for size, key, file in sorted(files):
            if (room := room - size) >= 0:
                self._contents[key] = file.read_bytes()
        return Packs(trees, self._objects, self._contents, identity(self._digests))

    def _trees(self, clone: Clone, commits: Collection[str]) -> dict[str, Tree]:
        snapshot = self._snapshots.get(clone.git.folder)
        heads = {snapshot.commit: snapshot.head} if snapshot and snapshot.commit in commits else {}
        history, state = clone.history(commits)
        listings = self._add_objects(clone, [*commits, *heads.values()], history)
        self._digests += state.tags.values()

        filters, filtered = Filters(clone, self._contents), {}
        links: dict[str, dict[str, tuple[Clone, str]]] = {}
        for commit in commits:
            listing, submodules = listings[commit], listings[commit].submodules
            if clone.is_sparse or clone.may_filter(listing):
                index = Index(clone, commit)
                filtered[commit] = filters.digests(index, heads.get(commit, commit), commit in heads)
                submodules = {path: target for path, target in submodules.items() if path in index.others}
            declared = (
                clone.git.settings("--blob", *listing.modules) if submodules and listing.modules else {}
            )
            links[commit] = {
                path: (holder, target)
                for path, target in submodules.items()
                if (holder := self._holder(clone, heads.get(commit, commit), declared, path, target))
            }
        filters.check_all_found()

        wanted: dict[Clone, set[str]] = {}
        for holder, target in (link for paths in links.values() for link in paths.values()):
            wanted.setdefault(holder, set()).add(target)
        inner = {holder: self._trees(holder, sorted(targets)) for holder, targets in wanted.items()}
        return {
            commit: Tree(
                commit,
                heads.get(commit, commit),
                state,
                filtered.get(commit, {}),
                {path: inner[holder][target] for path, (holder, target) in links[commit].items()},
            )
            for commit in commits
        }

    def _add_objects(self, clone: Clone, commits: list[str], history: list[str]) -> dict[str, Listing]:
        """Pack the history, and the files of these commits, which a partial clone fetches first."""
        git = clone.git
        try:
            listings = {commit: Listing(git, commit) for commit in commits}
            names = [*clone.objects(listings), *history]
            packing = ("pack-objects", "--stdout", "--quiet", "--include-tag", "--delta-base-offset")
            self._objects.append(git.bytes_of(*packing, stdin=listed(names, b"\n")))
        except GitFailed as error:
            if not any(name.endswith((".promisor", ".partialclone")) for name in clone.settings):
                raise
            raise BadInput(
                f"--git: {git.folder} is a partial clone, and cannot fetch the revisions' files ({error}). "
                f"{git.advice('fetch', '--refetch', '--no-filter', git.remote())} fetches them"
            ) from None
        self._digests.append(identity(sorted(names)))
        return listings

    def _holder(
        self, parent: Clone, commit: str, declared: Mapping[str, str], path: str, target: str
    ) -> Clone | None:
        """Return the repository with a submodule's commit, or None if git would leave its folder empty."""
        if known := self._holders.get((parent.git_dir, path, target)):
            return known
        keys = (key for key, value in declared.items() if key.endswith(".path") and Path(value) == Path(path))
        section = next(keys, "").removesuffix(".path")
        settings = {**declared, **parent.settings}
        is_off = settings.get(f"{section}.update") == "none" or settings.get(f"{section}.active") == "false"
        if is_off and not (parent.git.folder / path / ".git").exists():
            return None
        tried = []
        for clone in self._candidates(parent, section.removeprefix("submodule."), path):
            with suppress(GitFailed):
                clone.git("cat-file", "-e", f"{target}^{{commit}}")
                self._holders[parent.git_dir, path, target] = clone
                return clone
            tried.append(clone.git)
        where = f"--git: {commit[:12]} has the submodule {parent.git.folder / path} at {target[:12]}"
        if tried:
            command = tried[0].advice("fetch", tried[0].remote(), target)
            raise BadInput(f"{where}, which its clone lacks. {command} fetches it")
        if not section:  # a repository that was committed by accident, with no address to get it from
            return None
        command = parent.git.advice("submodule", "update", "--init", "--recursive", "--", path)
        is_current = parent.git("--literal-pathspecs", "ls-files", "--stage", "--", path).startswith("160000")
        raise BadInput(
            f"{where}, and it was never cloned. {command} does that"
            f"{'' if is_current else f', while {commit[:12]} is checked out there'}. If no trial needs it, "
            f"{parent.git.advice('config', f'{section}.update', 'none')} leaves it empty"
        )

    def _candidates(self, parent: Clone, name: str, path: str) -> Iterator[Clone]:
        """Yield the repositories that may be a submodule's. Git keeps it when it is moved or removed."""
        folders, root = [parent.git.folder / path], parent.git.folder
        if name and (root / ".gitmodules").is_file():
            moved = parent.git.setting(f"submodule.{name}.path", "--file", ".gitmodules")
            folders += [root / moved] if moved else []
        yield from (self._checked_out(folder) for folder in folders if (folder / ".git").exists())
        for git_dir in [parent.git_dir, parent.common_dir, *sorted(parent.common_dir.glob("worktrees/*"))]:
            folder = git_dir / "modules" / name
            if name and (folder / "HEAD").is_file():
                yield self._clone(Git(folder, {"GIT_DIR": str(folder), "GIT_WORK_TREE": str(folder)}))

    def _checked_out(self, folder: Path) -> Clone:
        snapshot = self._snapshots.get(folder)
        return self._clone(snapshot.git if snapshot else Git(folder))

    def _clone(self, git: Git) -> Clone:
        if git.folder not in self._clones:
            self._clones[git.folder] = Clone(git, self._scratch)
        return self._clones[git.folder]
