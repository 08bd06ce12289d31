"""One server's life on a slot: starting it, waiting until it is ready, and ending its process tree."""

import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from orchestrator.errors import BadInput
from orchestrator.measure.seeding import IMPORT_SEED
from orchestrator.model.config import Config
from orchestrator.model.placeholders import PORT
from orchestrator.model.secrets import Secrets
from orchestrator.model.status import Status
from orchestrator.model.values import COLOURS
from orchestrator.slot import gpus
from orchestrator.slot.host import kill_trial
from orchestrator.slot.launcher import Stopped
from orchestrator.slot.pool import CannotPrepare, Pool
from orchestrator.slot.server import by_url, cause
from orchestrator.slot.settings import Call, SlotSettings
from orchestrator.slot.stages import StageFailed
from orchestrator.slot.supervise import UNKILLABLE_S, Ending, Log, Observer, supervise
from orchestrator.subjects.served import control
from orchestrator.subjects.served.settings import is_path
from orchestrator.subjects.served.subject import ServerControl
from orchestrator.subjects.served.target import Target, local_url
from orchestrator.trial import own

TERMINATE_S = 10  # after SIGTERM; then it is killed
WRONG_PATH_S = 20  # a server that gives one of these statuses for so long will not change its mind
WRONG_PATH = (401, 403, 404, 405)
EXIT_NOTICED_S = 0.1  # a client sees a broken connection a moment before the launcher sees the exit
RECOVER_S = 30  # for a server to answer again after a load


class RunningServer(Observer):
    """A server's process. A thread supervises it, while the slot's own thread runs the loads."""

    def __init__(
        self, settings: SlotSettings, pool: Pool, call: Call, secrets: Secrets, stop: threading.Event
    ) -> None:
        """Get its launcher. Nothing is started yet."""
        assert call.setup
        self._control: ServerControl = settings.setup_control
        self._settings, self._pool, self._config = self._control.server, pool, call.setup.arguments
        self._timeout = min(self._settings.timeout, settings.setup_timeout or self._settings.timeout)
        self._secrets, self._stop = secrets, stop
        self._environment = pool.code.environment(call.setup)
        self.launcher = pool.get(self._environment)
        self.start_s: float | None = None
        self._held = ExitStack()
        self.port = self._held.enter_context(own.free_port())
        self._url = local_url(self.port)
        self._key = self._control.api_key(call.arguments, pool.env(self._environment))
        self._ending, self._thread = Ending(), threading.Thread()
        self._ended, self._said_ready = threading.Event(), threading.Event()
        self._lock = threading.Lock()
        self._log, self._recent = Log(), b""

    def start(self, cores: list[int] | None, seed: int, say: Callable[[str], None]) -> None:
        """Start it, and wait until it is ready. Raise `StageFailed` if it never is."""
        request = self._pool.request(self.launcher, "task", [self._config | {PORT: self.port}], cores, seed)
        self._held.callback(shutil.rmtree, request["artifacts"], ignore_errors=True)
        self._thread = threading.Thread(target=self._supervise, args=[request])
        say(f"starting its server, and waiting for {self._settings.ready}")
        began = time.monotonic()
        self._thread.start()
        self._wait_until_ready(began)
        self.start_s = time.monotonic() - began

    def _supervise(self, request: dict[str, object]) -> None:
        try:
            with suppress(Stopped):
                supervise(self.launcher, request, None, self, self._stop, self._ending)
        finally:
            self._ended.set()

    def printed(self, chunk: bytes) -> None:
        with self._lock:
            self._log.add(chunk)
        if not self._said_ready.is_set():
            self._recent = self._recent[-4096:] + chunk
            if self._settings.ready in COLOURS.sub("", self._recent.decode(errors="replace")):
                self._said_ready.set()

    def _wait_until_ready(self, began: float) -> None:
        ready, timeout = self._settings.ready, self._timeout
        last_hopeful = began
        while True:
            status = control.probe(self._url, ready, self._key) if is_path(ready) else None
            if status == 200 or (self._said_ready.is_set() and not is_path(ready)):
                return
            now = time.monotonic()
            if status not in WRONG_PATH:
                last_hopeful = now
            if now - last_hopeful > WRONG_PATH_S:
                raise StageFailed(
                    Status.ERROR, f"the server answers {ready} with {status}; is that its path?"
                )
            if now - began > timeout:
                seen = f"{ready} gave {status or 'no answer'}" if is_path(ready) else f"no {ready!r}"
                raise self._failure(Status.TIMEOUT, f"the server was not ready after {timeout:g} s ({seen})")
            # The start-up time is read to about 1%.
            if self._ended.wait(min(0.5, max(0.005, (now - began) / 100))):
                raise self._death("before it was ready")

    def client_arguments(self, call: Call, seed: int, repeat: int = 0, gpus: int = 1) -> Config:
        return self._control.client_arguments(call.arguments, seed, Target(self._url, repeat, max(1, gpus)))

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    def check_survived(self) -> None:
        """Raise `StageFailed` unless it is still there after a load, and ready."""
        ready, deadline = self._settings.ready, time.monotonic() + RECOVER_S
        while not self._ended.wait(EXIT_NOTICED_S):
            if not is_path(ready) or control.probe(self._url, ready, self._key) == 200:
                return
            if time.monotonic() > deadline:
                raise self._failure(Status.ERROR, f"the server no longer answered {ready} after this load")
        raise self._death("under this load")

    def reset(self) -> None:
        assert self._settings.reset
        try:
            folder = self.launcher.setup["path"][0]
            control.reset(
                self._settings.reset, self._url, folder, self._pool.env(self._environment), self._key
            )
        except control.ResetFailed as error:
            raise StageFailed(Status.ERROR, str(error)) from None

    def _death(self, when: str) -> Exception:
        ending = self._ending
        if self._stop.is_set():
            return Stopped()
        status, how = ending.outcome(None)
        if ending.result or not ending.exit:
            return StageFailed(status, f"the server could not run: {how}", was_lost=not ending.result)
        if self.launcher.dies_within(EXIT_NOTICED_S):  # as when a scheduler signals every process
            return StageFailed(status, "the server was ended together with its launcher", was_lost=True)
        if (code := ending.exit["exit_code"]) >= 0:
            return self._failure(Status.ERROR, f"the server exited with status {code} {when}")
        return self._failure(status, f"the server was {how} {when}")

    def _failure(self, status: Status, what: str) -> StageFailed:
        """Return the failure, with its cause from what the server has printed since the last load."""
        with self._lock:
            log = self._log.read(self._secrets)
        if line := cause.out_of_memory(log):
            return StageFailed(Status.OOM, f"{what}: {line}")
        return StageFailed(status, ": ".join(filter(None, [what, cause.cause(log)])))

    def latest_log(self) -> bytes:
        return self._log.latest(self._secrets)

    def take_log(self) -> bytes:
        """Return what it has printed since the last call."""
        with self._lock:
            log, self._log = self._log, Log()
        return log.read(self._secrets)

    def end(self) -> None:
        """Ask it to end, and kill it if it does not. Its launcher then kills what it has left behind."""
        if self._thread.is_alive():
            with suppress(ProcessLookupError):
                if self._ending.pid:
                    os.killpg(self._ending.pid, signal.SIGTERM)
            if not self._ended.wait(TERMINATE_S):
                kill_trial(self.launcher.pid)
                self._ended.wait(UNKILLABLE_S)
        if self._thread.ident and not self._ending.exit:
            self._pool.discard(self._environment)
        self._held.close()


@contextmanager
def running(settings: SlotSettings, call: Call, say: Callable[[str], None]) -> Iterator[Config]:
    """Keep a config's server up outside any slot, as for a debugger. Give its client's arguments."""
    assert settings.setup
    stop = threading.Event()
    if settings.setup_control.server.url:
        try:
            yield by_url.prepared(settings, call, IMPORT_SEED, 0, os.environ, stop)
        except StageFailed as failure:
            raise BadInput(str(failure)) from None
        return
    with closing(Pool(settings, settings.setup, ",".join(gpus.visible_ids()), 1, stop)) as pool:
        try:
            server = RunningServer(
                settings, pool, call, settings.secrets.with_variables(pool.variables()), stop
            )
        except CannotPrepare as error:
            raise BadInput(str(error)) from None
        try:
            server.start(None, IMPORT_SEED, say)
            yield server.client_arguments(call, IMPORT_SEED)
        finally:
            server.end()
            say(f"The server's log:\n{server.take_log().decode(errors='replace')}")
