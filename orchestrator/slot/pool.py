"""A slot's launchers, one for each interpreter and environment."""

import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from filelock import Timeout

from orchestrator.environments.builder import Builder, Built
from orchestrator.environments.cache import BuildFailed
from orchestrator.environments.locks import Waiting
from orchestrator.environments.step import Steps
from orchestrator.measure.seeding import IMPORT_SEED
from orchestrator.model import variables
from orchestrator.model.config import identity
from orchestrator.model.needs import Environment
from orchestrator.model.status import Status
from orchestrator.plan.source import Source
from orchestrator.slot import cold, handover
from orchestrator.slot.cores import node_lock
from orchestrator.slot.launcher import CannotImport, Launcher, LauncherDied, Stopped
from orchestrator.slot.settings import Launchable, SlotSettings
from orchestrator.slot.supervise import Observer, supervise

MOST_LAUNCHERS = 4  # each holds its imports in memory
ATTEMPTS = 4
BUILD_LIMIT_S = 3600  # or the limit of a trial, if that is longer


class CannotPrepare(Exception):
    """The task's `prepare` failed."""


CANNOT_LOAD = (BuildFailed, CannotImport, CannotPrepare)  # what `Pool.get` raises


class Pool:
    def __init__(
        self, settings: SlotSettings, code: Launchable, visible: str, threads: int, stop: threading.Event
    ) -> None:
        self._settings, self.code, self._stop = settings, code, stop
        self._launchers: dict[Environment, Launcher] = {}  # the least recently used first
        self._spawn_reasons: dict[Environment, str] = {}
        self._prepared: set[Environment] = set()
        self.is_cold = settings.is_cold
        self.device = "cuda" if visible else "cpu"
        self._visible, self.threads = visible, threads
        self._early_address = settings.early_launchers if code is settings.task else None
        self._builder = Builder(code.shipment, settings.start_id)
        self._built: dict[Environment, Built] = {}

    def env(self, environment: Environment) -> dict[str, str]:
        """Return the variables of the trials that run in `environment`."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        inherited.pop("OMP_NUM_THREADS", None)  # Ray sets it in every worker; the user's own is forwarded
        # Without it, importing transformers initialises CUDA, which no forked child can then use.
        defaults = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
        # A function's libraries are imported before its trial is pinned, so they cannot count its cores.
        # A command's can, and torchrun would give that many threads to each of its ranks.
        if not self.code.program:
            defaults["OMP_NUM_THREADS"] = str(self.threads)
        here = {"CUDA_VISIBLE_DEVICES": self._visible, "PWD": self.home(environment)}
        own = variables.expand(dict(environment.env), inherited | self._settings.forwarded | here)
        chosen = self._settings.forwarded | own
        env = inherited | defaults | chosen | {"CUDA_VISIBLE_DEVICES": self._visible}
        return self._builder.variables(self.built(environment), env)

    def built(self, environment: Environment) -> Built:
        """Return what has been built for an environment so far."""
        return self._built.get(environment, Built())

    def home(self, environment: Environment) -> str:
        """Return the folder in which a command runs."""
        source = self._source(environment)
        return os.path.normpath(os.path.join(source.home, source.within))

    def build(self, environment: Environment, say: Callable[[str], None] = lambda text: None) -> None:
        """Make the environment's packages and checkout, unless this node has them. Raise `BuildFailed`."""
        if not environment.needs_building or environment in self._built:
            return
        env = self.env(Environment())  # no config's own variables, since configs share the build
        env.pop("OMP_NUM_THREADS", None)  # `nproc` would report it
        steps = Steps(
            max(BUILD_LIMIT_S, self._settings.timeout),
            waiting(say, self._stop),
            self._settings.secrets.with_variables(env.items()).mask_output,
        )
        self._built[environment] = self._builder.build(environment, self._python(environment), env, steps)

    def _python(self, environment: Environment) -> str:
        """Return the interpreter that packages must suit. For a command, the one that it would run."""
        program = self.code.program
        if not program:
            return os.path.expanduser(environment.python or sys.executable)
        named = os.path.expanduser(program) if os.path.basename(program).startswith("python") else "python3"
        if os.sep in named:
            named = os.path.join(self.code.source.home, named)
        return shutil.which(named, path=self.env(environment).get("PATH")) or sys.executable

    def _source(self, environment: Environment) -> Source:
        """Return the code that an environment's launcher loads."""
        source, shipment = self.code.source, self.code.shipment
        source = replace(source, preload=[*source.preload, *environment.preload])
        checkout = self.built(environment).checkout
        if not checkout or not shipment:
            return source
        beside = {
            name: content
            for name, content in source.beside.items()
            if name == shipment.sweep_file or not (checkout / name).exists()
        }
        return replace(source, home=str(checkout), within=shipment.home, beside=beside)

    def variables(self) -> list[tuple[str, str]]:
        """Return the variables of every environment."""
        return [pair for environment in self.code.environments for pair in self.env(environment).items()]

    def get(self, environment: Environment) -> Launcher:
        """Return a launcher that is ready for the environment's trials."""
        self.build(environment)
        for attempt in range(1, ATTEMPTS + 1):
            try:
                launcher = self._running(environment)
                self._prepare(environment, launcher)
                return launcher
            except LauncherDied as error:
                self.discard(environment)
                if attempt == ATTEMPTS:
                    raise CannotImport(f"the process that imports the task keeps dying. {error}") from None
        raise AssertionError

    def _running(self, environment: Environment) -> Launcher:
        if environment in self._launchers and self._launchers[environment].usable():
            self._launchers[environment] = self._launchers.pop(environment)
            return self._launchers[environment]
        self.discard(environment)
        if len(self._launchers) >= MOST_LAUNCHERS:
            self.discard(next(iter(self._launchers)))
        launcher = self._started_early(environment) or self.start_launcher(environment)
        self._launchers[environment] = launcher
        try:
            hazard = launcher.load(self._stop)
        except CannotImport:
            self.discard(environment)
            raise
        if not hazard:
            return launcher
        self._spawn_reasons[environment] = hazard
        self.discard(environment)  # it may hold memory on the GPU
        return self._running(environment)

    def start_launcher(self, environment: Environment) -> Launcher:
        """Start a launcher and its imports, without waiting for them."""
        python = environment.python or sys.executable
        reason = self._spawn_reasons.get(environment) if environment.fork else "the task asks for it"
        env, cwd = self.env(environment), self.cwd(environment)
        return Launcher(self._source(environment), python, env, cwd, reason, self.is_cold)

    def cwd(self, environment: Environment) -> str:
        """Return the folder in which a function runs."""
        checkout, shipment = self.built(environment).checkout, self.code.shipment
        return str(checkout / shipment.cwd) if checkout and shipment else self._settings.cwd

    def signature(self, environment: Environment) -> str:
        """Return what pools share if their launchers for `environment` can stand in for each other."""
        return identity([self._visible, self.threads, repr(self.code.call({}, environment))])

    def _started_early(self, environment: Environment) -> Launcher | None:
        """Return the launcher that the driver started for this slot, which only its first can be."""
        address, self._early_address = self._early_address, None
        launcher = handover.fetch(address, self.signature(environment)) if address else None
        if launcher and launcher.source_was_edited():
            launcher.close()
            return None
        return launcher

    def _prepare(self, environment: Environment, launcher: Launcher) -> None:
        calls = self.code.preparations.get(environment.at(None))
        if environment in self._prepared or not calls:
            return
        with self._one_at_a_time():
            request = self.request(launcher, "prepare", calls, cores=None)
            ending = supervise(launcher, request, None, Observer(), self._stop)
        status, error = ending.outcome(None)
        if ending.killed:
            raise LauncherDied(error)
        if status is not Status.OK:
            raise CannotPrepare(error)
        self._prepared.add(environment)

    @contextmanager
    def _one_at_a_time(self) -> Iterator[None]:
        """So that the slots of a node download a model once."""
        lock = node_lock(f"prepare-{identity(self.code.source.code)}")
        while not lock.is_locked:
            try:
                lock.acquire(timeout=0.2)
            except Timeout:
                if self._stop.is_set():
                    raise Stopped from None
        try:
            yield
        finally:
            lock.release()

    def request(
        self,
        launcher: Launcher,
        role: str,
        calls: list[Any],
        cores: list[int] | None,
        seed: int = IMPORT_SEED,
    ) -> dict[str, Any]:
        """Return what a launcher's next process is told. Under --cold, empty a trial's caches first."""
        if self.is_cold and role == "task":
            cold.empty(launcher.scratch)
        return {
            "role": role,
            "variables": launcher.cold_variables,
            "calls": self._settings.secrets.reveal(calls),
            "cores": cores,
            "device": self.device,
            "seed": seed,
            "is_profiled": self._settings.is_profiled and role == "task",
            "has_baseline": self._settings.has_baseline and role == "task",
            "asked": self._settings.asked,
            "artifacts": str(launcher.artifacts(role)),
        }

    def discard(self, environment: Environment) -> None:
        if launcher := self._launchers.pop(environment, None):
            launcher.close()

    def discard_launcher(self, launcher: Launcher) -> None:
        for environment in [one for one in self._launchers if self._launchers[one] is launcher]:
            self.discard(environment)

    def close(self) -> None:
        for environment in list(self._launchers):
            self.discard(environment)
        self._built.clear()
        self._builder.close()


def waiting(say: Callable[[str], None], stop: threading.Event) -> Waiting:
    """Return what shows the cause of a wait, and ends the wait when the slot stops."""

    def show(text: str) -> None:
        if stop.is_set():
            raise Stopped
        say(text)

    return show
