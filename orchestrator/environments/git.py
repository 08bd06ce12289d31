"""Calling git."""

import os
import shlex
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

# Inside a hook these point to the user's repository and index, wherever git is called.
REDIRECTING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
# Settings for work on an index of our own, which the user's hooks and helpers must not see.
ON_OWN_INDEX = (
    *("-c", "core.hooksPath=/dev/null"),
    *("-c", "core.fsmonitor="),
    *("-c", "core.splitIndex=false"),
    *("-c", "index.sparse=false"),
)


class GitFailed(Exception):
    """git is missing, or exited with an error."""


@dataclass(frozen=True)
class Git:
    """git, as it runs in one folder."""

    folder: Path
    variables: Mapping[str, str] = field(default_factory=dict)

    def bytes_of(self, *arguments: str, stdin: bytes = b"") -> bytes:
        env = {name: value for name, value in os.environ.items() if name not in REDIRECTING}
        env["GIT_OPTIONAL_LOCKS"] = "0"  # or `status` would rewrite the user's index
        env |= {"GIT_TERMINAL_PROMPT": "0", **self.variables}  # a partial clone fetches what it lacks
        try:
            ended = subprocess.run(
                ["git", "-C", self.folder, *arguments], input=stdin, env=env, capture_output=True
            )
        except OSError as error:
            raise GitFailed(f"git cannot be run: {error.strerror}") from None
        if ended.returncode:
            raise GitFailed(ended.stderr.decode(errors="replace").strip().partition("\n")[0])
        return ended.stdout

    def __call__(self, *arguments: str, stdin: bytes = b"") -> str:
        return self.bytes_of(*arguments, stdin=stdin).decode(errors="replace").removesuffix("\n")

    def entries(self, *arguments: str, stdin: bytes = b"") -> list[str]:
        """Return what a command with `-z` lists."""
        return [os.fsdecode(entry) for entry in self.bytes_of(*arguments, stdin=stdin).split(b"\0") if entry]

    def setting(self, name: str, *options: str) -> str:
        """Return a setting's value, or "" if it has none."""
        return self("config", *options, "--default=", "--get", name)

    def settings(self, *options: str) -> dict[str, str]:
        return dict(entry.partition("\n")[::2] for entry in self.entries("config", *options, "--list", "-z"))

    def path(self, name: str) -> Path:
        """Return where one of git's own files is, such as `info/attributes`."""
        return self.folder / os.fsdecode(self.bytes_of("rev-parse", "--git-path", name)[:-1])

    def shallow_commits(self) -> set[str]:
        """Return the commits whose parents a shallow clone has cut off."""
        file = self.path("shallow")
        return set(file.read_text().split()) if file.exists() else set()

    def remote(self) -> str:
        """Return the remote to name in advice."""
        names = self("remote").split()
        return names[0] if names and "origin" not in names else "origin"

    def advice(self, *arguments: str) -> str:
        """Return a command that the user can run from anywhere."""
        git_dir = self.variables.get("GIT_DIR")
        where = ["--git-dir=.", "--work-tree=."] if git_dir == str(self.folder) else []
        return f"`{shlex.join(['git', '-C', str(self.folder), *where, *arguments])}`"


def listed(names: Iterable[str], end: bytes = b"\0") -> bytes:
    """Return the input for a command with `--stdin`."""
    return b"".join(os.fsencode(name) + end for name in names)


def state_of(folder: Path) -> tuple[str | None, bool]:
    """Return the commit that a folder's repository is at, if any, and whether a tracked file differs."""
    git = Git(folder)
    try:
        return git("rev-parse", "--verify", "HEAD"), bool(
            git("status", "--porcelain", "--untracked-files=no")
        )
    except GitFailed:
        return None, False
