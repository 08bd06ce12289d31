"""A run folder's files, and the rules for opening one."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from orchestrator.errors import BadInput
from orchestrator.files import local_path
from orchestrator.model.config import identity
from orchestrator.model.plan import Plan
from orchestrator.store import migrate, schema
from orchestrator.store.schema import FORMAT, RunManifest

LOCK = ".lock"
LOCK_WAIT_S = 0.5  # a reader holds it for a moment, to see whether a driver does
# What a file manager, a file system, or a start that was killed at once may leave in an unused folder.
HARMLESS = {LOCK, ".run.json.part", "running.json", ".running.json.part", ".DS_Store", "lost+found"}


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = local_path(path)
        self.manifest = self.path / "run.json"
        self.journal = self.path / "journal.jsonl"
        self.summary = self.path / "summary.txt"
        self.report = self.path / "report.html"
        self.running = self.path / "running.json"

    def read_plan(self) -> Plan:
        return self.read_manifest().plan

    def read_manifest(self) -> RunManifest:
        """Return run.json, in today's format. Raise `BadInput` if this is no run folder."""
        try:
            data = json.loads(self.manifest.read_bytes())
            if data["raysweep_format"] > FORMAT:
                raise BadInput(f"{self.path} was written by raysweep {data['version']}; upgrade to open it")
            return schema.load(RunManifest, migrate.manifest(data, self.journal))
        except BadInput:
            raise
        except OSError as error:
            raise BadInput(f"{self.path} is not a run folder (run.json: {error.strerror})") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise BadInput(f"{self.path} is not a run folder: its run.json is not raysweep's") from None

    def plan_digest(self) -> str:
        """Return a digest of the plan as run.json spells it, which no later release can change."""
        return identity(json.loads(self.manifest.read_bytes())["plan"])

    def journal_size(self) -> int:
        return self.journal.stat().st_size if self.journal.exists() else 0

    def earlier(self) -> RunManifest | None:
        """Return what last ran here; None for a new or empty folder. Any other folder is refused."""
        if self.manifest.exists():
            return self.read_manifest()
        if self.path.exists() and not self.path.is_dir():
            raise BadInput(f"{self.path} is a file; choose another --out")
        if self.path.exists() and (others := sorted(set(os.listdir(self.path)) - HARMLESS)):
            raise BadInput(f"{self.path} holds something else ({others[0]}); choose a new or empty --out")
        return None

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.path / LOCK)
        made = [path for path in (self.path, *self.path.parents) if not path.exists()]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=LOCK_WAIT_S)
        except Timeout:
            raise BadInput(f"another sweep is running in {self.path}; `raysweep show` can read it") from None
        except OSError as error:
            raise BadInput(f"cannot write to {self.path}: {error.strerror}") from None
        try:
            yield
        finally:
            with suppress(OSError):  # a start that was refused leaves nothing
                if made and not self.manifest.exists():
                    (self.path / LOCK).unlink()
                    for path in made:
                        path.rmdir()
            lock.release()

    def is_locked(self) -> bool:
        """Return whether a driver holds the folder. It writes nothing, and readers do not see each other."""
        try:
            with (self.path / LOCK).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def owner(self) -> str:
        """Return the user who has started the sweep last."""
        file = next(one for one in (self.running, self.manifest, self.path) if os.path.exists(one))
        try:
            return file.owner()
        except KeyError:  # this machine has no name for them
            return str(file.stat().st_uid)

    def write_plan(self, plan: Plan, **notes: Any) -> None:
        """Write run.json. `notes` are the manifest's other fields."""
        with replacing(self.manifest) as part:
            part.write_bytes(schema.dump(RunManifest(plan=plan, **notes)))

    def append(self, name: str, content: bytes) -> None:
        """Add to one of a trial's files, which may come in parts."""
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.path / name).open("ab") as file:
            file.write(content)

    def keep(self, trial_id: str, log: bytes, artifacts: dict[str, bytes]) -> dict[str, str | None]:
        """Write a trial's files, and return the columns that hold their paths."""
        log_path, artifacts_path = f"logs/{trial_id}.log", f"artifacts/{trial_id}"
        files = {f"{artifacts_path}/{name}": content for name, content in artifacts.items()}
        for name, content in (files | {log_path: log}).items():
            self.append(name, content)
        return {"trial__log": log_path, "trial__artifacts": artifacts_path if artifacts else None}


@contextmanager
def replacing(path: Path, locked: bool = True, is_synced: bool = True) -> Iterator[Path]:
    """Write, then rename, so that a reader or a crash never meets half a file.

    A writer that does not hold the folder's lock may have rivals, and takes a part file of its own.
    """
    part = path.with_name(f".{path.name}{'' if locked else f'.{os.getpid()}'}.part")
    try:
        yield part
        if is_synced:
            with part.open("rb") as file:
                os.fsync(file.fileno())
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)
