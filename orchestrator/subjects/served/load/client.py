"""Sending requests to a server on this machine, in a closed loop or an open one."""

import asyncio
import errno
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from time import monotonic
from types import SimpleNamespace
from typing import Any

import aiohttp

from orchestrator.subjects.served.load import event_loop
from orchestrator.subjects.served.load.arrivals import poisson_arrivals
from orchestrator.subjects.served.load.protocol import PATHS, Answer, Payload, server_message
from orchestrator.subjects.served.load.request import IsDecided, Request, Traffic
from orchestrator.subjects.served.load.settings import Load

HEADERS = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
# Between the first requests of two users. It is about what sending one takes, so none waits for the client.
STAGGER_S = 0.001
# Opening a connection is the client's own work, so it is done before a request's clock starts. Whatever it
# takes beyond this counts as latency, since a server that is slow to accept keeps its users waiting.
CONNECT_S = 0.01


class LoadFailed(RuntimeError):
    """The load gave nothing to measure."""


async def start_clock(session: aiohttp.ClientSession, context: SimpleNamespace, details: object) -> None:
    """aiohttp calls this between connecting and sending. In an open loop, wait until the request is due."""
    if not context.trace_request_ctx:
        return
    request, is_scheduled = context.trace_request_ctx["request"], context.trace_request_ctx["is_scheduled"]
    if not is_scheduled:
        request.start = min(monotonic(), request.start + CONNECT_S)
    elif (early_s := request.start - monotonic()) > 0:
        await asyncio.sleep(early_s)


class Client:
    def __init__(self, load: Load, port: int) -> None:
        self._address = f"http://127.0.0.1:{port}"
        self._path = PATHS[load.api]
        self._timeout_s = float(load.timeout)
        self._last_latency_s = 0.0  # of a good request

    def first_model(self) -> str | None:
        """Return the name of the first model that the server lists, if it lists any."""
        try:
            return event_loop.complete(self._get("/v1/models"))["data"][0]["id"]
        except (aiohttp.ClientError, asyncio.TimeoutError, ValueError, LookupError, TypeError):
            return None  # the requests name no model then, and the server says so if it needs one

    def server_metrics(self, path: str) -> dict[str, Any]:
        """Return the JSON object that the server has at `path`."""
        try:
            found = event_loop.complete(self._get(path))
        except (aiohttp.ClientError, asyncio.TimeoutError, ValueError) as error:
            raise LoadFailed(f"the server gave no JSON at {path}: {error}") from error
        if not isinstance(found, dict):
            raise LoadFailed(f"the server's JSON at {path} is not an object of metrics")
        return found

    def closed_loop(self, payloads: Sequence[Payload], users: int) -> Traffic:
        """Let each user send a request as soon as their last one has ended."""
        return event_loop.complete(self._closed_loop(payloads, users))

    def open_loop(
        self,
        payloads: Sequence[Payload],
        rate: float,
        seed: int,
        is_decided: IsDecided = lambda ended, sent: False,
    ) -> Traffic:
        """Send each request when it is due. Stop sending once `is_decided` says so."""
        arrivals = poisson_arrivals(seed, len(payloads), rate)
        return event_loop.complete(self._open_loop(payloads, arrivals, rate, is_decided))

    def _session(self) -> aiohttp.ClientSession:
        hooks = aiohttp.TraceConfig()
        hooks.on_connection_create_end.append(start_clock)
        # Each request has a connection of its own. A server may close an idle one just as it is used again,
        # which would look like a failure, and some servers spend a thread on each idle one.
        return aiohttp.ClientSession(
            self._address,
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(total=self._timeout_s),
            headers=HEADERS,
            cookie_jar=aiohttp.DummyCookieJar(),
            trace_configs=[hooks],
        )

    @asynccontextmanager
    async def _load(self, rate: float | None) -> AsyncIterator[tuple[aiohttp.ClientSession, Traffic]]:
        async with self._session() as session:
            traffic = Traffic(monotonic() + (CONNECT_S if rate else 0), rate)
            with event_loop.watching_strain(traffic):
                yield session, traffic

    async def _get(self, path: str) -> Any:
        async with self._session() as session, session.get(path, allow_redirects=False) as reply:
            reply.raise_for_status()
            return await reply.json(content_type=None)

    async def _closed_loop(self, payloads: Sequence[Payload], users: int) -> Traffic:
        waiting = iter(payloads)
        async with self._load(None) as (session, traffic):
            await asyncio.gather(*(self._user(session, traffic, waiting, number) for number in range(users)))
        return traffic

    async def _user(
        self, session: aiohttp.ClientSession, traffic: Traffic, waiting: Iterator[Payload], number: int
    ) -> None:
        await asyncio.sleep(number * STAGGER_S)
        for payload in waiting:
            request = await self._send(session, traffic, payload, monotonic())
            if traffic.is_server_gone:
                return
            if request.error:  # it costs its user as much time as an answer, so refusing gains nothing
                await asyncio.sleep(self._last_latency_s - request.latency_s)

    async def _open_loop(
        self,
        payloads: Sequence[Payload],
        arrivals: Sequence[float],
        rate: float,
        is_decided: IsDecided,
    ) -> Traffic:
        async def send(payload: Payload, due: float) -> None:
            request = await self._send(session, traffic, payload, due)
            if is_decided(request, traffic.requests) or traffic.is_server_gone:
                schedule.cancel()

        async def send_when_due() -> None:
            for payload, arrival in zip(payloads, arrivals, strict=True):
                due = traffic.start + arrival
                await asyncio.sleep(due - CONNECT_S - monotonic())
                sent.append(asyncio.create_task(send(payload, due)))

        sent: list[asyncio.Task[None]] = []
        async with self._load(rate) as (session, traffic):
            schedule = asyncio.create_task(send_when_due())
            await asyncio.wait([schedule])
            await asyncio.gather(*sent)  # also after a stop, so that the next load finds the server idle
        traffic.was_stopped = len(sent) < len(payloads)
        return traffic

    async def _send(
        self, session: aiohttp.ClientSession, traffic: Traffic, payload: Payload, start: float
    ) -> Request:
        request = Request(start, payload.asked_tokens, payload.own_words)
        traffic.requests.append(request)
        try:
            await self._exchange(session, payload, request, is_scheduled=bool(traffic.rate))
        except asyncio.TimeoutError:
            request.error = f"no whole answer came within the load's timeout of {self._timeout_s:g} s"
        except aiohttp.ClientConnectorError as error:
            traffic.is_server_gone |= error.errno == errno.ECONNREFUSED
            request.error = f"cannot connect to the server: {error.strerror}"
        except (aiohttp.ClientError, OSError) as error:
            request.error = request.error or f"the answer was cut off: {type(error).__name__}"
        if request.error:
            request.end = max(request.start, monotonic())
        else:
            self._last_latency_s = request.latency_s
        return request

    async def _exchange(
        self, session: aiohttp.ClientSession, payload: Payload, request: Request, is_scheduled: bool
    ) -> None:
        clock = {"request": request, "is_scheduled": is_scheduled}
        sending = session.post(self._path, data=payload.body, allow_redirects=False, trace_request_ctx=clock)
        async with sending as reply:
            if reply.status != 200:
                request.error = f"HTTP {reply.status}: {server_message(await reply.read())}"
                return
            answer = Answer(request)
            while data := await reply.content.readany():
                answer.feed(data, monotonic())
            answer.close(monotonic())
