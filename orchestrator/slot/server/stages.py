"""Running trials beside the server that they are the client of."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from secrets import token_hex

from orchestrator.model.columns import PROCESS, SETUP_START, SETUP_WAIT
from orchestrator.model.needs import Environment, Resources
from orchestrator.model.secrets import Secrets
from orchestrator.slot import topology
from orchestrator.slot.cores import CoreAllocator, Pinning
from orchestrator.slot.events import Disturbed
from orchestrator.slot.gpus import Gpu
from orchestrator.slot.pool import Pool
from orchestrator.slot.server.process import RunningServer
from orchestrator.slot.settings import Call, SlotSettings
from orchestrator.slot.stages import Say, Stage, StageFailed, Stages, Wanted
from orchestrator.subjects.served.subject import ServerControl

SERVERS_LOG = b"\n[the server's log]\n"


class ServedStages(Stages):
    """Keeps a server up for as long as the next load may use it."""

    def __init__(
        self,
        settings: SlotSettings,
        gpus: list[Gpu],
        cores: CoreAllocator,
        stop: threading.Event,
        pool: Pool,
        secrets: Secrets,
    ) -> None:
        """`pool` has the server's launchers."""
        super().__init__(settings, gpus, cores, stop)
        self._control: ServerControl = settings.setup_control
        self._server: RunningServer | None = None
        self._pool, self._secrets = pool, secrets
        self._held = ExitStack()
        self._current: Stage | None = None
        self._serves: tuple[Call | None, int] | None = None  # the server's config, and the repeat
        self._failure: StageFailed | None = None  # of the start for `_serves`
        self._seeds: set[int] = set()  # of the loads that it has had
        self._good: list[str] = []  # the ids of their trials
        self._disturbed: list[Disturbed] = []
        self._log = b""

    @contextmanager
    def cores(self, reserved: Resources, say: Say) -> Iterator[Pinning]:
        if self._current:  # an idle server holds them
            yield self._current.pinning
            return
        count = reserved.cpus or max(1, self._pool.threads // topology.cpus_per_core())
        with super().cores(replace(reserved, cpus=count), say) as pinning:
            yield pinning

    @contextmanager
    def stage(self, wanted: Wanted) -> Iterator[Stage]:
        """Raise `StageFailed` if the server does not get ready, or does not survive the load."""
        serves = (wanted.call.setup, wanted.repeat)
        is_warm = self._seeds and not self._control.can_share(wanted.seed, self._seeds, self._pool.is_cold)
        if serves != self._serves or is_warm or (self._current and self._running().has_ended):
            self.clear()
        self._serves = serves
        if self._failure:
            raise self._failure
        began = time.monotonic()
        try:
            if not self._current:
                self._start(wanted)
            elif self._control.server.reset:
                self._running().reset()
            assert self._current
            server = self._running()
            self._seeds.add(wanted.seed)
            self._current.telemetry.begin_lap()
            arguments = server.client_arguments(wanted.call, wanted.seed, wanted.repeat, wanted.reserved.gpus)
            columns = self._current.columns | {SETUP_WAIT: time.monotonic() - began}
            yield replace(self._current, arguments=arguments, columns=columns)
            self._current.telemetry.end_lap()
            server.check_survived()
        except StageFailed as failure:
            never_ready = self._running().start_s is None
            self._log = self._running().take_log()
            self.clear()
            if never_ready and not failure.was_lost:  # the server's other loads need not try again
                self._serves, self._failure = serves, failure
            raise
        self._log = server.take_log()

    def load(self, call: Call, say: Say) -> None:
        if self._serves and self._serves[0] != call.setup:
            self.clear()  # it must not hold cores that other trials wait for, while the build waits for those
        self._pool.build(self._environment(call), say)

    def installed(self, call: Call) -> dict[str, str]:
        return self._pool.built(self._environment(call)).installed

    def _running(self) -> RunningServer:
        assert self._server
        return self._server

    def _environment(self, call: Call) -> Environment:
        assert call.setup
        return self._pool.code.environment(call.setup)

    def _start(self, wanted: Wanted) -> None:
        self._server = server = RunningServer(
            self._settings, self._pool, wanted.call, self._secrets, self._stop
        )
        whole = self._held.enter_context(self.cores(wanted.reserved, wanted.say))
        self._held.callback(server.end)
        theirs, ours = whole.split(wanted.reserved.client_cpus)
        columns: dict[str, object] = {PROCESS: token_hex(6)}
        self._current = Stage(
            {}, ours, self._telemetry(), columns, server.launcher.pid, theirs, lambda: server.has_ended
        )
        server.start(theirs.cpus, wanted.seed, wanted.say)
        columns[SETUP_START] = server.start_s
        columns["server__cores"] = theirs.text

    def take_log(self) -> bytes:
        return SERVERS_LOG + self._log

    def latest_log(self) -> bytes:
        server = self._server
        return SERVERS_LOG + server.latest_log() if self._current and server else b""

    def ran(self, trial_id: str, is_good: bool) -> None:
        if is_good:
            self._good.append(trial_id)
        elif self._current:  # it may still be working on the requests of a load that was cut short
            self.clear()

    def take_disturbed(self) -> list[Disturbed]:
        disturbed, self._disturbed = self._disturbed, []
        return disturbed

    def clear(self) -> None:
        current, self._current = self._current, None
        self._held.close()
        if current:
            # A neighbour in another container shows only once the server has left the GPU.
            current.telemetry.finish(self._stop)
            if current.telemetry.has_unlisted and not self._settings.keep_contaminated:
                self._disturbed += [
                    Disturbed(trial, str(current.telemetry.contamination())) for trial in self._good
                ]
        self._serves = self._failure = None
        self._seeds, self._good = set(), []

    def close(self) -> None:
        self.clear()
        self._pool.close()
