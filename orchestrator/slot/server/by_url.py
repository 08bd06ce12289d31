"""Running trials as the clients of a server that already runs."""

import http.client
import os
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from orchestrator.model.columns import SERVER_URL
from orchestrator.model.config import Config
from orchestrator.model.status import Status
from orchestrator.slot.launcher import Stopped
from orchestrator.slot.settings import Call, SlotSettings
from orchestrator.slot.stages import Stage, StageFailed, Stages, Wanted
from orchestrator.subjects.served import control
from orchestrator.subjects.served.subject import ServerControl
from orchestrator.subjects.served.target import Target

LOADING = (502, 503)  # what a server, or a proxy before it, answers until it is ready


class UrlStages(Stages):
    """A trial's cores and readings are the client's own."""

    @contextmanager
    def stage(self, wanted: Wanted) -> Iterator[Stage]:
        assert wanted.call.setup
        env = os.environ | self._settings.forwarded
        arguments = prepared(self._settings, wanted.call, wanted.seed, wanted.repeat, env, self._stop)
        with super().stage(wanted) as stage:
            yield replace(
                stage, arguments=arguments, columns={SERVER_URL: wanted.call.setup.arguments["url"]}
            )


def prepared(
    settings: SlotSettings, call: Call, seed: int, repeat: int, env: Mapping[str, str], stop: threading.Event
) -> Config:
    """Return the client's arguments once its server is ready and reset. Raise `StageFailed` if it is not."""
    assert call.setup and settings.setup
    rules: ServerControl = settings.setup_control
    target = Target(**call.setup.arguments, window=repeat, has_history=True)
    server, key, home = rules.server, rules.api_key(call.arguments, env), settings.setup.source.home
    deadline = time.monotonic() + min(server.timeout, settings.setup_timeout or server.timeout)
    while (status := status_of(target.url, server.ready or "/v1/models", key)) in LOADING:
        if time.monotonic() > deadline:
            raise StageFailed(Status.TIMEOUT, f"the server at {target.url} still answers {status}")
        if stop.wait(0.5):
            raise Stopped
    if server.ready and status != 200:
        raise StageFailed(Status.ERROR, f"the server at {target.url} answers {server.ready} with {status}")
    if server.reset:
        try:
            control.reset(server.reset, target.url, home if os.path.isdir(home) else None, env, key)
        except control.ResetFailed as error:
            raise StageFailed(Status.ERROR, str(error)) from None
    return rules.client_arguments(call.arguments, seed, target)


def status_of(url: str, path: str, key: str | None) -> int:
    try:
        return control.ask(url, "GET", path, control.FAR_PROBE_S, key=key)[0]
    except ssl.SSLCertVerificationError as error:
        why = f"{error.verify_message}; to trust a certificate of your own, name its file in $SSL_CERT_FILE"
    except (OSError, http.client.HTTPException) as error:
        why = str(error)
    raise StageFailed(Status.ERROR, f"cannot reach the server at {url}: {why}")
