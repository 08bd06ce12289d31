"""An LLM server in simulated time, behind the load client's interface. All else of a load is the real code.

It batches continuously, reads prompts in chunks, and has a prefix cache. By default its times are about those
of an 8B model on an H100.
"""

import contextlib
import heapq
import io
import math
from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from orchestrator.measure.recorder import recorder
from orchestrator.model.constraint import parse
from orchestrator.subjects.served.load.client import Client, never
from orchestrator.subjects.served.load.conversation import Conversation
from orchestrator.subjects.served.load.limits import Limits
from orchestrator.subjects.served.load.metrics import Metrics, shares, summarize
from orchestrator.subjects.served.load.replay import Window
from orchestrator.subjects.served.load.request import IsDecided, Request, Traffic
from orchestrator.subjects.served.load.run import LoadRunner
from orchestrator.subjects.served.load.settings import Load
from orchestrator.subjects.served.load.trace_file import Trace
from orchestrator.subjects.served.target import Target

STEP_S, PREFILL_S = 0.005, 1 / 43_000  # for the weights, and for a prompt's token
ATTENTION_S, CACHE_S = 5e-10, 4e-8  # for a pair of tokens in a prompt; for a cached token in a step
CONTEXT = 131_072
BLOCK_LETTERS = 1024  # about 170 tokens. A word is a token


@dataclass(frozen=True)
class Engine:
    speed: float = 1  # divides every time
    chunk: int = 8192  # tokens of prompts in one step
    most_running: int = 256
    pool_tokens: int = 400_000  # for the requests that run
    cache_tokens: int = 4_000_000  # of prefixes, as with a tier in the host's memory
    bytes_share: float = 1  # of a cached token, against bf16


@dataclass(frozen=True)
class Sent:
    """What the server needs of a prompt."""

    input_tokens: int
    output_tokens: int
    blocks: list[int]  # a hash of each prefix

    @staticmethod
    def of(conversation: Conversation) -> "Sent":
        prompt, blocks = conversation.prompt, [0]
        assert isinstance(prompt.content, str) and prompt.output_tokens and not conversation.later
        for end in range(BLOCK_LETTERS, len(prompt.content), BLOCK_LETTERS):
            blocks.append(hash((blocks[-1], prompt.content[end - BLOCK_LETTERS : end])))
        return Sent(prompt.content.count(" ") + 1, prompt.output_tokens, blocks[1:])


@dataclass
class Work:
    request: Request
    blocks: list[int]
    read: int = -1  # tokens of its prompt, once it has been admitted


class SimulatedClient(Client):
    """One start of a server."""

    def __init__(self, engine: Engine) -> None:
        self.now = 0.0
        self.closed_loops: list[tuple[list[Sent], int]] = []  # so far, each with its users
        self._engine, self._cache = engine, OrderedDict[int, None]()

    def models(self) -> list[dict[str, Any]]:
        return [{"id": "simulated", "max_model_len": CONTEXT}]

    def closed_loop(self, conversations: Sequence[Conversation], users: int) -> Traffic:
        self.closed_loops.append((list(map(Sent.of, conversations)), users))
        return self.serve_users(*self.closed_loops[-1])

    def serve_users(self, prompts: Sequence[Sent], users: int) -> Traffic:
        return self._serve(prompts, [0.0] * len(prompts), None, users, never)

    def open_loop(
        self,
        conversations: Sequence[Conversation],
        arrivals: Sequence[float],
        rate: float,
        is_decided: IsDecided = never,
    ) -> Traffic:
        return self._serve(list(map(Sent.of, conversations)), arrivals, rate, math.inf, is_decided)

    def _serve(
        self,
        prompts: Sequence[Sent],
        arrivals: Sequence[float],
        rate: float | None,
        users: float,
        is_decided: IsDecided,
    ) -> Traffic:
        engine, traffic = self._engine, Traffic(self.now, rate)
        coming = deque(zip((self.now + one for one in arrivals), prompts, strict=True))
        waiting: deque[Work] = deque()
        running: list[tuple[int, int, Request]] = []  # a heap, by the last step
        step, held, order = 0, 0, count()
        while coming or waiting or running:
            if not waiting and not running:
                self.now = max(self.now, coming[0][0])
            while coming and coming[0][0] <= self.now and len(waiting) + len(running) < users:
                due, sent = coming.popleft()
                request = Request(due if rate else self.now, sent.output_tokens, own_words=0)
                request.input_tokens, request.output_tokens = sent.input_tokens, sent.output_tokens
                waiting.append(Work(request, sent.blocks))
                traffic.requests.append(request)
            step_s, room = STEP_S + CACHE_S * engine.bytes_share * held, engine.chunk
            started: list[Request] = []
            while waiting and room and len(running) + len(started) < engine.most_running:
                work, tokens = waiting[0], waiting[0].request.input_tokens or 0
                used = held + sum(one.input_tokens or 0 for one in started)
                if used and (used + tokens) * engine.bytes_share > engine.pool_tokens:
                    break
                if work.read < 0:
                    work.read = work.request.cached_tokens = self._cached(work)
                read = min(room, tokens - work.read)
                step_s += read * (PREFILL_S + ATTENTION_S * (work.read + read / 2))
                work.read, room = work.read + read, room - read
                if work.read == tokens:
                    self._keep(waiting.popleft())
                    started.append(work.request)
            step_s, steps = step_s / engine.speed, 1
            if room == engine.chunk:  # it only decodes, until a request ends or comes
                steps = running[0][0] - step
                if coming and coming[0][0] > self.now:
                    steps = min(steps, math.ceil((coming[0][0] - self.now) / step_s))
            self.now, step = self.now + steps * step_s, step + steps
            for request in started:
                request.first, held = self.now, held + (request.input_tokens or 0)
                heapq.heappush(running, (step + request.asked_tokens - 1, next(order), request))
            while running and running[0][0] <= step:
                request = heapq.heappop(running)[2]
                request.end, held = self.now, held - (request.input_tokens or 0)
                if is_decided(request, traffic.requests):
                    coming.clear()
        traffic.was_stopped = len(traffic.requests) < len(prompts)
        return traffic

    def _cached(self, work: Work) -> int:
        known = next(n for n, block in enumerate([*work.blocks, 0]) if block not in self._cache)
        return (work.request.input_tokens or 0) * known // (len(work.blocks) + 1)

    def _keep(self, work: Work) -> None:
        for block in reversed(work.blocks):  # so that a prefix outlives what follows it
            self._cache[block] = None
            self._cache.move_to_end(block)
        while len(self._cache) * 170 * self._engine.bytes_share > self._engine.cache_tokens:
            self._cache.popitem(last=False)


class Trials:
    """Trials of one load, each on a fresh server. Their seconds include all warming up."""

    def __init__(self, load: Load, trace: Trace, require: str | None = None) -> None:
        self._load, self._trace, self._limits = load, trace, Limits(parse(require) if require else None)
        self.windows = Window(trace.within(CONTEXT), int(load.requests), 0).choices
        self._sent: dict[int, list[tuple[list[Sent], int]]] = {}  # by window

    def run(self, engine: Engine, window: int) -> tuple[Metrics, float]:
        """A closed loop sends every server the same, so a window's prompts are made only once."""
        client = SimulatedClient(engine)
        window %= self.windows
        if window in self._sent:
            *_, traffic = [client.serve_users(*loop) for loop in self._sent[window]]
            return summarize(traffic, self._limits) | shares(traffic), client.now
        with contextlib.redirect_stdout(io.StringIO()):
            runner = LoadRunner(
                self._load, client, Target("simulated", window), window, self._limits, self._trace
            )
            metrics, _ = runner.search(None) if self._load.is_search else runner.measure()
        recorder.series.clear()
        recorder.warnings.clear()
        if self._load.concurrency:
            self._sent[window] = client.closed_loops
        return metrics, client.now
