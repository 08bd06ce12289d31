"""A worker's copy of the user's code. Trials use it where the user's folder is absent, or has been edited."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path


class CodeCopy:
    def __init__(self, folder: Path, files: Mapping[str, bytes], home: Path | None) -> None:
        """Write `files` into `folder`. `home` is the folder that it stands for, if this machine has that."""
        self._folder, self._home = folder, home
        self._written: dict[Path, int] = {}  # when each of the files was last changed
        folder.mkdir()
        for name, content in files.items():
            file = folder / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
            file.chmod(0o700)  # it may be a command's program
            os.utime(file, (0, 0))
            self._written[file] = 0
        if home:
            link_the_rest(home, folder)

    def bring_home(self) -> list[str]:
        """Move what trials have written into the user's folder. Return the names of what cannot be moved."""
        lost = []
        for file in list(self._changed(self._folder)):
            name = file.relative_to(self._folder)
            if not self._move(file, name):
                lost.append(str(name))
                self._written[file] = file.stat().st_mtime_ns
        if self._home:
            link_the_rest(self._home, self._folder)
        return lost

    def _changed(self, folder: Path) -> Iterator[Path]:
        for entry in folder.iterdir():
            if entry.is_symlink() or entry.name == "__pycache__":
                continue
            if entry.is_dir():
                yield from self._changed(entry)
            elif entry.is_file() and entry.stat().st_mtime_ns != self._written.get(entry):
                yield entry

    def _move(self, file: Path, name: Path) -> bool:
        if not self._home:
            return False
        target = self._home / name
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(file, target)
        except OSError:
            return False
        return True


def link_the_rest(home: Path, copy: Path) -> None:
    """Link everything in `home` that `copy` lacks, so that the user's data stays at hand."""
    with suppress(OSError):
        for entry in home.iterdir():
            twin = copy / entry.name
            if twin.is_symlink() or entry.name == "__pycache__":
                continue
            if not twin.exists():
                twin.symlink_to(entry)
            elif entry.is_dir():
                link_the_rest(entry, twin)
