"""OpenAI's chat and completions protocols, in front of the scheduler."""

import asyncio
import json
import threading
import time
import uuid
from collections.abc import AsyncGenerator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import partial
from typing import Any, Literal, NamedTuple

from aiohttp import web
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from tasks.kv.models.source import Source
from tasks.kv.prompts.images import IMAGE
from tasks.kv.serving.chat import Chat, Message
from tasks.kv.serving.request import Refused, Request
from tasks.kv.serving.scheduler import Scheduler
from tasks.kv.serving.tally import Tally
from tasks.kv.serving.text import Codec

_LARGEST_BODY = 2**24
_PENDING_CONNECTIONS = 4096
_IMAGE_THREADS = 4


class StreamOptions(BaseModel):
    include_usage: bool = False


class Body(BaseModel):
    """Decoding is greedy. A field that asks for anything else is refused, not ignored."""

    model_config = ConfigDict(extra="forbid")

    ignore_eos: bool = False
    stream: bool = False
    stream_options: StreamOptions | None = None
    model: str | None = None
    user: str | None = None
    seed: int | None = None
    temperature: Literal[0] | None = None
    top_p: Literal[1] | None = None
    n: Literal[1] | None = None
    repetition_penalty: Literal[1] | None = None
    logprobs: None = None
    stop: None = None


class Completion(Body):
    prompt: str | list[int]
    max_tokens: PositiveInt = 16


class Conversation(Body):
    messages: list[Message] = Field(min_length=1)
    # Without it, the answer may fill the context.
    max_tokens: PositiveInt | None = Field(
        None, validation_alias=AliasChoices("max_tokens", "max_completion_tokens")
    )


class Piece(NamedTuple):
    """One token of an answer."""

    text: str
    finish_reason: str | None


class Api:
    """It answers in a thread of its own. `facts` are metrics that do not change while it runs."""

    def __init__(
        self, scheduler: Scheduler, source: Source, most_tokens: int, facts: Mapping[str, Any]
    ) -> None:
        self._scheduler, self._codec, self._model = scheduler, Codec(source), source.name
        self._chat = Chat(source, self._codec)
        self._image_reader = ThreadPoolExecutor(_IMAGE_THREADS)  # so that no stream waits for an image
        self._most_tokens, self._facts = most_tokens, facts
        self._loop = asyncio.new_event_loop()
        self._inboxes: dict[Request, asyncio.Queue[int | Refused]] = {}

    def start(self, port: int) -> None:
        app = web.Application(client_max_size=_LARGEST_BODY)
        app.router.add_get("/health", self._health)
        app.router.add_get("/stats", self._stats)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/v1/models", self._models)
        app.router.add_post("/v1/completions", partial(self._complete, Completion))
        app.router.add_post("/v1/chat/completions", partial(self._complete, Conversation))
        runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
        self._loop.run_until_complete(runner.setup())
        site = web.TCPSite(runner, "127.0.0.1", port, backlog=_PENDING_CONNECTIONS)
        self._loop.run_until_complete(site.start())
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def deliver(self, requests: Sequence[Request], tokens: Sequence[int | Refused]) -> None:
        """Pass tokens on to their requests, from any thread."""

        def post() -> None:
            for request, token in zip(requests, tokens, strict=True):
                if request in self._inboxes:
                    self._inboxes[request].put_nowait(token)

        self._loop.call_soon_threadsafe(post)

    async def _health(self, _: web.Request) -> web.Response:
        pool = self._scheduler.batch.pool
        running = len(self._scheduler.batch.members)
        return web.json_response({"running": running, "used_pages": pool.pages - pool.free_pages})

    async def _stats(self, _: web.Request) -> web.Response:
        """Answer with the facts, and with the tally since the last time that it was asked for."""
        tally, self._scheduler.tally = self._scheduler.tally, Tally()
        return web.json_response({**self._facts, **tally.metrics()})

    async def _metrics(self, _: web.Request) -> web.Response:
        """Answer in Prometheus's text, from which a client gets the share of any stretch of time."""
        name, scheduler = "pressed_share", self._scheduler
        lines = [
            f"# TYPE {name} summary",
            f"{name}_sum {scheduler.pressed}",
            f"{name}_count {scheduler.admitted}",
        ]
        return web.Response(text="\n".join([*lines, ""]))

    async def _models(self, _: web.Request) -> web.Response:
        model = {"id": self._model, "object": "model", "max_model_len": self._most_tokens}
        return web.json_response({"object": "list", "data": [model]})

    async def _complete(self, kind: type[Completion | Conversation], http: web.Request) -> web.StreamResponse:
        try:
            body = kind.model_validate_json(await http.read())
            request = await self._request(body)
            async with aclosing(self._pieces(request, body.ignore_eos)) as pieces:
                if body.stream:
                    return await self._stream(http, body, request, pieces)
                return self._whole(body, request, [piece async for piece in pieces])
        except ValidationError as error:
            return _refusal("; ".join(_fault(each) for each in error.errors()))
        except Refused as error:
            return _refusal(str(error))

    async def _request(self, body: Completion | Conversation) -> Request:
        if isinstance(body, Conversation):
            request = self._fitting(self._chat.ids(body.messages), body.max_tokens)
            if IMAGE in request.prompt:
                read = self._image_reader.submit(self._chat.pixels, body.messages)
                request.pixels = await asyncio.wrap_future(read)
            return request
        prompt = self._codec.encode(body.prompt) if isinstance(body.prompt, str) else body.prompt
        if prompt and (min(prompt) < 0 or max(prompt) >= self._codec.vocabulary):
            raise Refused(f"the prompt's tokens must be from 0 to {self._codec.vocabulary - 1}")
        return self._fitting(prompt, body.max_tokens)

    def _fitting(self, prompt: list[int], max_tokens: int | None) -> Request:
        if not prompt:
            raise Refused("the prompt has no tokens")
        max_tokens = max_tokens or max(1, self._most_tokens - len(prompt))
        if len(prompt) + max_tokens > self._most_tokens:
            raise Refused(
                f"a request may have {self._most_tokens} tokens,"
                f" and this has {len(prompt)} in its prompt and max_tokens={max_tokens}"
            )
        return Request(prompt, max_tokens)

    async def _pieces(self, request: Request, ignore_eos: bool) -> AsyncGenerator[Piece, None]:
        """Generate an answer. However this ends, as when the client has gone, its memory is freed."""
        inbox = self._inboxes[request] = asyncio.Queue()
        text_of = self._codec.decoder(request.prompt)
        self._scheduler.submit(request)
        try:
            for count in range(1, request.max_tokens + 1):
                token = await inbox.get()
                if isinstance(token, Refused):
                    raise token
                if token in self._codec.end_tokens and not ignore_eos:
                    yield Piece("", "stop")
                    return
                yield Piece(text_of(token), "length" if count == request.max_tokens else None)
        finally:
            request.is_cancelled = True
            del self._inboxes[request]

    def _whole(self, body: Body, request: Request, pieces: list[Piece]) -> web.Response:
        whole = Piece("".join(piece.text for piece in pieces), pieces[-1].finish_reason)
        answer = {"choices": [_choice(body, whole)], "usage": _usage(request, len(pieces))}
        return web.json_response(self._heading(body) | answer)

    async def _stream(
        self, http: web.Request, body: Body, request: Request, pieces: AsyncGenerator[Piece, None]
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        heading, count = self._heading(body), 0
        async for piece in pieces:
            await response.prepare(http)  # only now, so that a refusal still gets its status
            await response.write(_event(heading | {"choices": [_choice(body, piece, not count)]}))
            count += 1
        if body.stream_options and body.stream_options.include_usage:
            await response.write(_event(heading | {"choices": [], "usage": _usage(request, count)}))
        await response.write_eof(b"data: [DONE]\n\n")
        return response

    def _heading(self, body: Body) -> dict[str, Any]:
        of_chat = "chat.completion.chunk" if body.stream else "chat.completion"
        return {
            "id": f"cmpl-{uuid.uuid4().hex}",
            "object": of_chat if isinstance(body, Conversation) else "text_completion",
            "created": int(time.time()),
            "model": self._model,
        }


def _choice(body: Body, piece: Piece, is_first: bool = True) -> dict[str, Any]:
    said: dict[str, Any] = {"text": piece.text}
    if isinstance(body, Conversation):
        role = {"role": "assistant"} if is_first else {}
        said = {"delta" if body.stream else "message": role | {"content": piece.text}}
    return {"index": 0, **said, "logprobs": None, "finish_reason": piece.finish_reason}


def _usage(request: Request, count: int) -> dict[str, int]:
    prompt = len(request.prompt)
    return {"prompt_tokens": prompt, "completion_tokens": count, "total_tokens": prompt + count}


def _event(content: Mapping[str, Any]) -> bytes:
    return f"data: {json.dumps(content)}\n\n".encode()


def _fault(error: Mapping[str, Any]) -> str:
    names = [str(name) for name in error["loc"] if "[" not in str(name)]  # the others name a union's types
    field = ".".join(names if names[:1] == ["messages"] else names[:1]) or "the body"
    return f"{field}: {error['msg']}"


def _refusal(message: str) -> web.Response:
    return web.json_response({"error": {"message": message, "type": "invalid_request_error"}}, status=400)
