"""The contents of files that Git LFS or another filter makes. The driver reads them for the nodes."""

import re
from hashlib import sha256
from pathlib import Path

from orchestrator.environments.clone import Clone, Index
from orchestrator.environments.git import GitFailed
from orchestrator.errors import BadInput

POINTER = re.compile(rb"version https://\S+/spec/v1\r?\noid sha256:([0-9a-f]{64})\r?\nsize (\d+)\s*")
LONGEST_POINTER = 1024
MOST_NAMED = 5  # commits in a command that fetches them


class Filters:
    def __init__(self, clone: Clone, contents: dict[str, bytes | Path]) -> None:
        """What is found goes into `contents`, by its digest."""
        self._clone, self._contents = clone, contents
        self._store = clone.common_dir / clone.settings.get("lfs.storage", "lfs") / "objects"
        self._smudged: dict[tuple[str, str, str], str] = {}
        self._lacking: dict[str, str] = {}  # for each commit, a file whose data the clone lacks
        self._lacks_excluded = False

    def digests(self, index: Index, commit: str, is_working_tree: bool) -> dict[str, str | None]:
        """Return the digest of each filtered file of a commit, or None for one that is left out."""
        said = index("check-attr", "--cached", "-z", "--stdin", "filter", paths=index.files)
        filters = dict(zip(said[::3], said[2::3], strict=True))
        in_lfs = [path for path, name in filters.items() if name == "lfs"]
        blobs = self._clone.blobs([index.files[path] for path in in_lfs])
        excluded = self._excluded(index) if in_lfs else set()
        found: dict[str, str | None] = {}
        wanted = {}
        for path, name in filters.items():
            if name == "lfs" and (pointer := POINTER.fullmatch(blobs[index.files[path]])):
                if path in excluded and not self._is_checked_out(path):
                    found[path] = None  # a trial could measure a pointer, and not notice
                    continue
                found[path] = digest = pointer[1].decode()
                self._contents[digest] = file = self._store / digest[:2] / digest[2:4] / digest
                if not file.is_file() or file.stat().st_size != int(pointer[2]):
                    self._lacking.setdefault(commit, path)
                    self._lacks_excluded |= path in excluded
            elif is_working_tree and name not in ("unspecified", "unset") and self._is_checked_out(path):
                found[path] = self._keep(self._clone.git.folder / path)
            elif self._commands(name):
                wanted[path] = name
        return found | self._smudge(index, commit, wanted)

    def check_all_found(self) -> None:
        if not self._lacking:
            return
        git, (commit, path) = self._clone.git, next(iter(self._lacking.items()))
        takes_all = self._lacks_excluded or len(self._lacking) > MOST_NAMED
        wanted = ["--all", git.remote()] if takes_all else [git.remote(), *self._lacking]
        raise BadInput(
            f"--git: {path} is in Git LFS, and the clone lacks its data at {commit[:12]}. "
            f"{git.advice('lfs', 'fetch', *wanted)} fetches it. Files that you neither have nor need "
            "can be listed in git's setting lfs.fetchexclude"
        )

    def _is_checked_out(self, path: str) -> bool:
        """Return whether the working tree has a file's data."""
        file = self._clone.git.folder / path
        return file.is_file() and (
            file.stat().st_size > LONGEST_POINTER or not POINTER.fullmatch(file.read_bytes())
        )

    def _excluded(self, index: Index) -> set[str]:
        """Return the files that the user has told LFS not to fetch."""
        git, settings = self._clone.git, self._clone.settings
        if (git.folder / ".lfsconfig").is_file():
            settings = git.settings("--file", ".lfsconfig") | settings

        def matching(name: str, otherwise: set[str]) -> set[str]:
            patterns = [
                f"--exclude={one.strip()}" for one in settings.get(name, "").split(",") if one.strip()
            ]
            return set(index("ls-files", "-z", "--cached", "--ignored", *patterns)) if patterns else otherwise

        every = set(index.files)
        return matching("lfs.fetchexclude", set()) | every - matching("lfs.fetchinclude", every)

    def _commands(self, name: str) -> dict[str, str]:
        keys = (f"filter.{name}.smudge", f"filter.{name}.process")
        return {key: command for key in keys if (command := self._clone.settings.get(key))}

    def _smudge(self, index: Index, commit: str, filters: dict[str, str]) -> dict[str, str]:
        keys = {path: (path, index.files[path], name) for path, name in filters.items()}
        if new := [path for path, key in keys.items() if key not in self._smudged]:
            names, settings = sorted({filters[path] for path in new}), []
            for name in names:
                settings += ["-c", f"filter.{name}.required=true"]
                for key, command in self._commands(name).items():  # it may name a script of the working tree
                    settings += ["-c", f'{key}=cd "$RAYSWEEP_ROOT" || exit; {command}']
            try:
                index(*settings, "checkout-index", "-z", "--stdin", paths=new)
            except GitFailed as error:
                raise BadInput(
                    f"--git: the filter {' or '.join(names)} fails at {commit[:12]}: {error}"
                ) from None
            for path in new:
                self._smudged[keys[path]] = self._keep(index.folder / path)
        return {path: self._smudged[key] for path, key in keys.items()}

    def _keep(self, file: Path) -> str:
        content = file.read_bytes()
        digest = sha256(content).hexdigest()
        self._contents[digest] = content
        return digest
