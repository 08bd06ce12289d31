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
from orchestrator.subjects.served.load.metrics import Metrics
from orchestrator.subjects.served.load.request import IsDecided, Request, Traffic
from orchestrator.subjects.served.load.run import LoadRunner
from orchestrator.subjects.served.load.settings import Load
from orchestrator.subjects.served.load.trace_file import Trace
from orchestrator.subjects.served.target import Target

STEP_S, PREFILL_S = 0.005, 1 / 43_000  # for the weights, and for a prompt's token
ATTENTION_S, CACHE_S = 5e-10, 4e-8  # for a pair of tokens in a prompt; for a cached token in a step
BLOCK_LETTERS = 1024  # about 170 tokens. A word is a token


@dataclass(frozen=True)
class Engine:
    speed: float = 1  # divides every time
    chunk: int = 8192  # tokens of prompts in one step
    most_running: int = 256
    pool_tokens: int = 400_000  # for the requests that run
    cache_tokens: int = 4_000_000  # of prefixes, as with a tier in the host's memory
    bytes_share: float = 1  # of a cached token, against bf16


@dataclass
class Work:
    request: Request
    blocks: list[int]
    read: int = -1  # tokens of its prompt, once it has been admitted


class SimulatedClient(Client):
    """One start of a server."""

    def __init__(self, engine: Engine) -> None:
        self.now = 0.0
        self._engine, self._cache = engine, OrderedDict[int, None]()

    def models(self) -> list[dict[str, Any]]:
        return [{"id": "simulated", "max_model_len": 131_072}]

    def closed_loop(self, conversations: Sequence[Conversation], users: int) -> Traffic:
        return self._serve(conversations, [0.0] * len(conversations), None, users, never)

    def open_loop(
        self,
        conversations: Sequence[Conversation],
        arrivals: Sequence[float],
        rate: float,
        is_decided: IsDecided = never,
    ) -> Traffic:
        return self._serve(conversations, arrivals, rate, math.inf, is_decided)

    def _serve(
        self,
        conversations: Sequence[Conversation],
        arrivals: Sequence[float],
        rate: float | None,
        users: float,
        is_decided: IsDecided,
    ) -> Traffic:
        engine, traffic = self._engine, Traffic(self.now, rate)
        coming = deque(zip((self.now + one for one in arrivals), conversations, strict=True))
        waiting: deque[Work] = deque()
        running: list[tuple[int, int, Request]] = []  # a heap, by the last step
        step, held, order = 0, 0, count()
        while coming or waiting or running:
            if not waiting and not running:
                self.now = max(self.now, coming[0][0])
            while coming and coming[0][0] <= self.now and len(waiting) + len(running) < users:
                due, conversation = coming.popleft()
                waiting.append(self._work(conversation, due if rate else self.now))
                traffic.requests.append(waiting[-1].request)
            step_s, room, started = STEP_S + CACHE_S * engine.bytes_share * held, engine.chunk, []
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
        traffic.was_stopped = len(traffic.requests) < len(conversations)
        return traffic

    def _work(self, conversation: Conversation, start: float) -> Work:
        prompt, blocks = conversation.prompt, [0]
        assert isinstance(prompt.content, str) and prompt.output_tokens and not conversation.later
        for end in range(BLOCK_LETTERS, len(prompt.content), BLOCK_LETTERS):
            blocks.append(hash((blocks[-1], prompt.content[end - BLOCK_LETTERS : end])))
        request = Request(start, prompt.output_tokens, prompt.own_words, wanted_input=prompt.input_tokens)
        request.input_tokens, request.output_tokens = prompt.content.count(" ") + 1, prompt.output_tokens
        return Work(request, blocks[1:])

    def _cached(self, work: Work) -> int:
        known = next(n for n, block in enumerate([*work.blocks, 0]) if block not in self._cache)
        return (work.request.input_tokens or 0) * known // (len(work.blocks) + 1)

    def _keep(self, work: Work) -> None:
        for block in reversed(work.blocks):  # so that a prefix outlives what follows it
            self._cache[block] = None
            self._cache.move_to_end(block)
        while len(self._cache) * 170 * self._engine.bytes_share > self._engine.cache_tokens:
            self._cache.popitem(last=False)


def simulate(
    engine: Engine, load: Load, trace: Trace, require: str | None, window: int, seed: int
) -> tuple[Metrics, float]:
    """Return the metrics of one trial on a fresh server, and its seconds, with all warming up."""
    client, limits = SimulatedClient(engine), Limits(parse(require) if require else None)
    with contextlib.redirect_stdout(io.StringIO()):
        runner = LoadRunner(load, client, Target("simulated", window), seed, limits, trace)
        metrics, _ = runner.search(None) if load.is_search else runner.measure()
    recorder.series.clear()
    recorder.warnings.clear()
    return metrics, client.now
