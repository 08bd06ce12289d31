"""Seeing whether compiler caches are filled during a trial."""

import os
import re
import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from string import Template
from typing import Any

from orchestrator.model.compile_caches import DEFAULTS, JAX, CacheState, chosen, usual
from orchestrator.model.needs import Environment
from orchestrator.slot.pool import Pool
from orchestrator.slot.warm_ups import WarmUps

MOST_ENTRIES = 2000  # of each cache. A folder beyond them is known only by its time
BOOKKEEPING = re.compile(r"locks?|index|\.ninja_\w+|.*(\.lock|\.lockfile|\.log|-atime)")  # warm runs write it
CLOCK_TICK_S = 0.01  # by which a file's time may lag
# How a script names a cache's folder: in Python, with JAX's own calls, and in a shell.
ASSIGNMENT = re.compile(
    rf"""(?P<is_default>setdefault\(['"])?(?P<name>{"|".join(DEFAULTS)}|{JAX.lower()}|set_cache_dir)"""
    r"""(?:['"]\] *= *['"]|\(['"]|=['"]?|(?(is_default)|(?<=_dir))['"], *['"])(?P<value>[^\s'";]+)"""
)


def contents(top: str) -> dict[str, tuple[int, int]]:
    """Return the size and the time of each entry of a cache. A folder's size is 0, or -1 if it is unread."""
    found, folders, room = {}, deque([top]), MOST_ENTRIES
    while folders:
        folder = folders.popleft()
        with suppress(OSError):  # it is not there, or no longer
            entries = []
            if room:
                with os.scandir(folder) as listing:
                    entries = list(islice((e for e in listing if not BOOKKEEPING.fullmatch(e.name)), room))
            if len(entries) == room:
                found[folder] = -1, os.stat(folder).st_mtime_ns
            room -= len(entries)
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                    found[entry.path] = 0, 0
                    continue
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    found[entry.path] = status.st_size, status.st_mtime_ns
    return found


class CacheWatch:
    """It cannot tell who wrote: the trial, or a neighbour that shares the cache."""

    def __init__(self, folders: Iterable[str]) -> None:
        self._began_ns = (time.time() - CLOCK_TICK_S) * 1e9
        self._before = {folder: contents(folder) for folder in folders}

    def has_changed(self, more: Iterable[str] = ()) -> bool:
        """Return whether a file is new or has another size. `more` are folders that were not known before."""
        for folder, before in self._before.items():
            for path, (size, changed) in contents(folder).items():
                old_size, old_time = before.get(path, (None, None))
                if size != old_size or (size < 0 and changed != old_time):
                    return True
        unknown = map(contents, set(more) - self._before.keys())
        return any(changed >= self._began_ns for found in unknown for _, changed in found.values())


def named_in(
    texts: Iterable[bytes], env: Mapping[str, str], cwd: str, with_defaults: bool
) -> list[tuple[str, str]]:
    """Return the variable and the folder of each cache that a program's scripts choose for themselves."""
    found: list[tuple[str, str]] = []
    for name, given, is_default in (one for text in texts for one in assignments(text)):
        value = Template(given).safe_substitute(env)
        if (with_defaults or not is_default) and not re.search(r"[${]", value):
            found += chosen({name: value}, cwd).items()
    return found


@cache
def assignments(script: bytes) -> list[tuple[str, str, bool]]:
    code = re.sub(r"(?m)^\s*#.*", "", script.decode(errors="replace"))
    return [
        (one["name"] if one["name"] in DEFAULTS else JAX, one["value"], bool(one["is_default"]))
        for one in ASSIGNMENT.finditer(code)
    ]


class TrialCaches:
    """The caches of one trial on this node, from before its server's start to its end."""

    def __init__(self, warm_ups: WarmUps, key: str, tested: Pool, environment: Environment) -> None:
        """`tested` starts the process that is under test, in `environment`."""
        self._warm_ups, self._key, self._is_cold = warm_ups, key, tested.is_cold
        self._was_warm = warm_ups.is_warm(key)
        self._is_overtaken: bool | None = None
        self._starts_again = False
        env = tested.env(environment)
        self._cwd = tested.home(environment) if tested.code.program else tested.cwd(environment)
        named = named_in(tested.code.scripts, env, self._cwd, with_defaults=not self._is_cold)
        assigned = chosen(env, self._cwd).items()
        self._own = [one for one in named if one not in assigned or one[0] not in dict(environment.env)]
        self._chosen = [folder for _, folder in (*assigned, *named)]
        self.folders = {*usual(env).values(), *self._chosen}
        self._watch = CacheWatch(() if self._is_cold else self.folders)

    def is_overtaken(self) -> bool:
        """Return whether it started cold, and its config's warm-up has ended meanwhile on another slot."""
        if self._is_overtaken is None and not self._was_warm and self._warm_ups.has_had_one(self._key):
            self._is_overtaken = self._watch.has_changed()
        return bool(self._is_overtaken)

    def starts_again(self) -> bool:
        """Return whether a load is to end before it measures, as its trial is a warm-up already."""
        self._starts_again = self._watch.has_changed() and self._warm_ups.claim_restart(self._key)
        return self._starts_again

    def state(self, report: Mapping[str, Any], is_good: bool, warms_itself: bool) -> CacheState | None:
        """Return how the trial that has ended stands. `report` is what its process said of its caches."""
        if self._is_cold:
            return CacheState.COLD
        if self._is_overtaken and not (is_good and warms_itself):
            return CacheState.OVERTAKEN
        if not is_good:
            return None
        if self._starts_again:
            return CacheState.WARM_UP
        last = report.get("chosen", {}).values()
        state = self._warm_ups.settle(self._key, self._was_warm, self._watch.has_changed(last), warms_itself)
        has_cache = any(map(is_filled, [*self._chosen, *last, *report.get("imported", ())]))
        return state or (CacheState.WARM if has_cache else None)

    def why_not_cold(self, report: Mapping[str, Any], scratch: Path) -> str | None:
        """Return an error if, under --cold, the code used a cache of its own. raysweep never empties that."""
        for name, folder in (*self._own, *report.get("chosen", {}).items()) if self._is_cold else ():
            if not Path(folder).is_relative_to(scratch) and is_filled(folder):
                return f"--cold cannot empty {folder}, which the code chose itself. Let it use ${name}"
        return None


def is_filled(folder: str) -> bool:
    with suppress(OSError), os.scandir(folder) as listing:
        return any(listing)
    return False
