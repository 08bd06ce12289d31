"""Sending requests to a server, in a closed loop or an open one."""

import asyncio
import errno
import json
import math
import ssl
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from time import monotonic
from types import SimpleNamespace
from typing import Any

import aiohttp

from orchestrator.subjects.served.load import event_loop
from orchestrator.subjects.served.load.conversation import Conversation
from orchestrator.subjects.served.load.protocol import PATHS, Answer, server_message
from orchestrator.subjects.served.load.request import IsDecided, Request, Traffic
from orchestrator.subjects.served.load.settings import Load
from orchestrator.subjects.served.target import key_header

HEADERS = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
# Between the first requests of two users. It is about what sending one takes, so none waits for the client.
STAGGER_S = 0.001
# Opening a connection is the client's own work, so it is done before a request's clock starts. Whatever it
# takes beyond this counts as latency, since a server that is slow to accept keeps its users waiting.
CONNECT_S = 0.01  # or twice the quickest connection so far, for a server that is far away


class LoadFailed(RuntimeError):
    """The load gave nothing to measure."""


def never(ended: Request, sent: Sequence[Request]) -> bool:
    return False


class Client:
    def __init__(self, load: Load, url: str) -> None:
        self._load, self._url = load, url
        self._headers = HEADERS | key_header(load.api_key())
        self._tls = ssl.create_default_context() if url.startswith("https:") else True
        self._last_latency_s = 0.0  # of a good request
        self._quickest_connect_s = math.inf

    def models(self) -> list[dict[str, Any]]:
        """Return what the server says of its models, if anything."""
        try:
            return [model for model in json.loads(self.get("/v1/models"))["data"] if model["id"]]
        except (LoadFailed, ValueError, LookupError, TypeError):
            return []  # the requests name no model then, and the server says so if it needs one

    def get(self, path: str) -> str:
        try:
            return event_loop.complete(self._get(path))
        except (aiohttp.ClientError, asyncio.TimeoutError) as error:
            raise LoadFailed(f"the server gave nothing at {path}: {error}") from error

    def closed_loop(self, conversations: Sequence[Conversation], users: int) -> Traffic:
        """Let each user begin a conversation as soon as their last one has ended."""
        return event_loop.complete(self._closed_loop(conversations, users))

    def open_loop(
        self,
        conversations: Sequence[Conversation],
        arrivals: Sequence[float],
        rate: float,
        is_decided: IsDecided = never,
    ) -> Traffic:
        """Begin each conversation when it is due. Stop sending once `is_decided` says so."""
        return event_loop.complete(self._open_loop(conversations, arrivals, rate, is_decided))

    @property
    def _connect_s(self) -> float:
        return max(CONNECT_S, 2 * self._quickest_connect_s if self._quickest_connect_s < math.inf else 0)

    async def _start_clock(self, session: aiohttp.ClientSession, context: SimpleNamespace, _: object) -> None:
        """aiohttp calls this between connecting and sending. A request that is not yet due waits here."""
        if not (clock := context.trace_request_ctx):
            return
        request = clock["request"]
        self._quickest_connect_s = min(self._quickest_connect_s, monotonic() - clock["began"])
        if not clock["is_scheduled"]:
            request.start = min(monotonic(), request.start + self._connect_s)
        elif (early_s := request.start - monotonic()) > 0:
            await asyncio.sleep(early_s)

    def _session(self) -> aiohttp.ClientSession:
        hooks = aiohttp.TraceConfig()
        hooks.on_connection_create_end.append(self._start_clock)
        # Each request has a connection of its own. A server may close an idle one just as it is used again,
        # which would look like a failure, and some servers spend a thread on each idle one.
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True, ssl=self._tls),
            timeout=aiohttp.ClientTimeout(total=float(self._load.timeout)),
            headers=self._headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            trace_configs=[hooks],
        )

    @asynccontextmanager
    async def _running(self, rate: float | None) -> AsyncIterator[tuple[aiohttp.ClientSession, Traffic]]:
        async with self._session() as session:
            traffic = Traffic(monotonic() + (self._connect_s if rate else 0), rate)
            with event_loop.watching_strain(traffic):
                yield session, traffic

    async def _get(self, path: str) -> str:
        async with self._session() as session, session.get(self._url + path, allow_redirects=False) as reply:
            reply.raise_for_status()
            return (await reply.read()).decode(errors="replace")

    async def _closed_loop(self, conversations: Sequence[Conversation], users: int) -> Traffic:
        async def user(number: int, waiting: Iterator[Conversation]) -> None:
            await asyncio.sleep(number * STAGGER_S)
            for conversation in waiting:
                async for request in self._converse(session, traffic, conversation):
                    # A failure costs its user as much time as an answer, so refusing gains nothing.
                    if request.error:
                        await asyncio.sleep(self._last_latency_s - request.latency_s)
                if traffic.is_server_gone:
                    return

        shared = iter(conversations)
        async with self._running(None) as (session, traffic):
            await asyncio.gather(*(user(number, shared) for number in range(users)))
        return traffic

    async def _open_loop(
        self,
        conversations: Sequence[Conversation],
        arrivals: Sequence[float],
        rate: float,
        is_decided: IsDecided,
    ) -> Traffic:
        async def send(conversation: Conversation, due: float) -> None:
            async for request in self._converse(session, traffic, conversation, due):
                if is_decided(request, traffic.requests) or traffic.is_server_gone:
                    schedule.cancel()
                    traffic.was_stopped = len(traffic.requests) < count

        async def send_when_due() -> None:
            for conversation, arrival in zip(conversations, arrivals, strict=True):
                due = traffic.start + arrival
                await asyncio.sleep(due - self._connect_s - monotonic())
                sent.append(asyncio.create_task(send(conversation, due)))

        count = sum(1 + len(conversation.later) for conversation in conversations)
        sent: list[asyncio.Task[None]] = []
        async with self._running(rate) as (session, traffic):
            schedule = asyncio.create_task(send_when_due())
            await asyncio.wait([schedule])
            await asyncio.gather(*sent)  # also after a stop, so that the next load finds the server idle
        traffic.was_stopped = len(traffic.requests) < count
        return traffic

    async def _converse(
        self,
        session: aiohttp.ClientSession,
        traffic: Traffic,
        conversation: Conversation,
        due: float | None = None,
    ) -> AsyncIterator[Request]:
        """Yield each turn's request as it ends. Only the first can be `due` at a set time."""
        opener = None
        while True:
            prompt = conversation.prompt
            request = Request(due or monotonic(), prompt.output_tokens or 0, prompt.own_words)
            request.wanted_input, request.opener = prompt.input_tokens, opener
            answer = await self._send(session, traffic, conversation.body, request, is_scheduled=bool(due))
            yield request
            if not conversation.later or traffic.is_server_gone or traffic.was_stopped:
                return
            conversation.advance(None if request.error else answer.text())
            await asyncio.sleep(request.end + float(self._load.think_s) - monotonic())
            opener, due = opener or request, None

    async def _send(
        self,
        session: aiohttp.ClientSession,
        traffic: Traffic,
        body: bytes,
        request: Request,
        is_scheduled: bool,
    ) -> Answer:
        traffic.requests.append(request)
        answer, url = Answer(request), self._url + PATHS[self._load.api]
        clock = {"request": request, "is_scheduled": is_scheduled, "began": monotonic()}
        try:
            async with session.post(url, data=body, allow_redirects=False, trace_request_ctx=clock) as reply:
                if reply.status == 200:
                    while data := await reply.content.readany():
                        answer.feed(data, monotonic())
                    answer.close(monotonic())
                else:
                    request.error = self._refusal(reply.status, server_message(await reply.read()))
        except asyncio.TimeoutError:
            request.error = f"no whole answer came within the load's timeout of {self._load.timeout:g} s"
        except aiohttp.ClientConnectorCertificateError as error:
            request.error = f"cannot connect to the server: {error.certificate_error}"
        except aiohttp.ClientConnectorError as error:
            traffic.is_server_gone |= error.errno == errno.ECONNREFUSED
            request.error = f"cannot connect to the server: {error.strerror}"
        except (aiohttp.ClientError, OSError) as error:
            request.error = request.error or f"the answer was cut off: {type(error).__name__}"
        if request.error:
            request.end = max(request.start, monotonic())
        else:
            self._last_latency_s = request.latency_s
        return answer

    def _refusal(self, status: int, message: str) -> str:
        text = f"HTTP {status}: {message}"
        if status in (401, 403) and not self._load.api_key_env:
            return f"{text}; if it needs a key, name its variable in the load's api_key_env"
        if "ignore_eos" in message:
            return f"{text}; to leave that field out, give the load body: {{ignore_eos: null}}"
        return text
