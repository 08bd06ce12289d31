"""Continuous batching: what the device does next, and who gets each token."""

import queue
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor

from tasks.kv.serving.batch import Batch, Prefilled
from tasks.kv.serving.reader import PromptReader
from tasks.kv.serving.request import Refused, Request
from tasks.kv.serving.tally import Tally
from tasks.kv.serving.transfer import download

# Of the pool. Unpressed requests stay to their end, and slow every step of the pressed ones that follow them.
LAZY_SHARE = 1 / 3
MOST_PADDED = 2  # times their own tokens, for prompts that are read together

# It gets some requests, and for each its next token or the reason that it will have none.
Deliver = Callable[[Sequence[Request], Sequence[int | Refused]], None]


class DecodingFailed(Exception):
    """A step failed in the middle of a prefill. That is no fault of the prompt's, so it ends the server."""


class Next(NamedTuple):
    request: Request
    prefilled: Prefilled


class Scheduler:
    """Requests are served in the order that they came, and a prompt that fits goes before a decode step.

    Only a press knows how much of a prompt it keeps. So the first in line is prefilled outside the pool,
    and waits there, with its first token, until the pool has room for all of its answer.

    A press needs all of a prompt, but only one layer at a time. So a prefill pauses between two layers, for a
    decode step, after as much work as `chunk` tokens take. Prompts that fit in so many are read together.
    """

    def __init__(self, read: PromptReader, batch: Batch[Request], chunk: int, is_lazy: bool) -> None:
        self.batch, self.tally = batch, Tally()
        self.admitted = self.pressed = 0  # requests, since the start
        self._read, self._chunk, self._is_lazy = read, chunk, is_lazy
        self._arrivals: queue.SimpleQueue[Request] = queue.SimpleQueue()
        self._waiting: deque[Request] = deque()
        self._prefilled: deque[Next] = deque()
        self._stalled = 0.0  # the tokens of prefill that the batch has waited for since its last step
        self._courier = ThreadPoolExecutor(1)
        self._delivery: Future[None] | None = None

    @property
    def is_idle(self) -> bool:
        return not (self.batch.members or self._prefilled or self._waiting) and self._arrivals.empty()

    def submit(self, request: Request) -> None:
        """Take a request, from any thread."""
        self._arrivals.put(request)

    def run(self, deliver: Deliver) -> NoReturn:
        while True:
            self.advance(deliver)

    @torch.no_grad()
    def advance(self, deliver: Deliver) -> None:
        """Prefill, admit one request, or else decode one step. With nothing to do, wait for a request."""
        while self.is_idle or not self._arrivals.empty():
            self._waiting.append(self._arrivals.get())
        first = self._prefilled[0] if self._prefilled else None
        if not first and self._waiting:
            self._prefill(self._next_group(), deliver)
        elif first and self.batch.has_room(first.prefilled, first.request.steps):
            self._admit(self._prefilled.popleft(), deliver)
        else:
            if first:
                self.tally.note_wait(first.request)
            self._step(deliver)
        self._drop_ended()

    def flush(self) -> None:
        """Wait until every token made so far is delivered."""
        if self._delivery:
            self._delivery.result()

    def _drop_ended(self) -> None:
        for request in list(self.batch.members):
            if request.is_cancelled or request.tokens_made == request.max_tokens:
                self.batch.leave(request)
        self._prefilled = deque(one for one in self._prefilled if not one.request.is_cancelled)

    def _step(self, deliver: Deliver) -> None:
        self.batch.step()
        self._send(list(self.batch.members), self.batch.tokens, deliver)
        self._stalled = 0

    @torch.no_grad()
    def _pause(self, deliver: Deliver, tokens: float) -> None:
        self._stalled = self._stalled + tokens if self.batch.members else 0
        if not self._chunk or self._stalled < self._chunk:
            return
        try:
            self._step(deliver)
            self._drop_ended()
        except Exception as error:
            raise DecodingFailed(repr(error)) from error

    def _next_group(self) -> list[Request]:
        """Take the first in line, and those after it that can be read with it."""
        group = [self._waiting.popleft()]
        while self._waiting and self._go_together([*group, self._waiting[0]]):
            group.append(self._waiting.popleft())
        return [request for request in group if not request.is_cancelled]

    def _go_together(self, requests: list[Request]) -> bool:
        lengths = [len(request.prompt) for request in requests]
        is_short = len(lengths) * max(lengths) <= min(self._chunk, MOST_PADDED * sum(lengths))
        return is_short and self._read.reads_together and all(one.pixels is None for one in requests)

    def _may_press(self, coming: list[Request]) -> bool:
        """Return whether to press the last of these. If lazy, only if all would crowd the pool unpressed.

        The free pages would not tell. Under a lasting load they would keep most of the pool for a few
        unpressed requests, which every step has to read.
        """
        if not self._is_lazy:
            return True
        everyone = (*self.batch.members, *(one.request for one in self._prefilled), *coming)
        pages = sum(self.batch.unpressed_pages(len(one.prompt) + one.steps) for one in everyone)
        return pages > LAZY_SHARE * self.batch.pool.pages

    def _prefill(self, group: list[Request], deliver: Deliver) -> None:
        if not group:
            return
        may_press = [self._may_press(group[: place + 1]) for place in range(len(group))]
        try:
            with self._read.pausing(partial(self._pause, deliver)):
                if len(group) > 1:
                    found = self._read.together([request.prompt for request in group], may_press)
                else:
                    found = [self._read(group[0].prompt, group[0].pixels, may_press[0])]
        except (torch.OutOfMemoryError, DecodingFailed):
            raise  # as a refused request, it would pass for a lack of capacity
        except Exception as error:
            traceback.print_exc()
            if len(group) == 1:
                deliver(group, [Refused(f"the method failed on this prompt: {error!r}")])
            else:
                for request in group:  # only the prompt at fault is refused
                    self._prefill([request], deliver)
            return
        for one in map(Next, group, found):
            self._line_up(one, deliver)

    def _line_up(self, one: Next, deliver: Deliver) -> None:
        pool, pages = self.batch.pool, sum(one.prefilled.page_counts(one.request.steps))
        if pages > pool.pages:
            needs, has = (count * pool.page_bytes / 2**20 for count in (pages, pool.pages))
            deliver(
                [one.request], [Refused(f"it needs {needs:.1f} MiB of cache, and the pool has {has:.1f}")]
            )
        else:
            self._prefilled.append(one)

    def _admit(self, first: Next, deliver: Deliver) -> None:
        request, prefilled = first
        pool = self.batch.pool
        self.batch.join(request, prefilled, request.steps)
        self.admitted, self.pressed = self.admitted + 1, self.pressed + prefilled.is_pressed
        self.tally.note_admission(
            prompt_tokens=len(request.prompt),
            kept_tokens=prefilled.store.size().tokens,
            cache_bytes=sum(prefilled.page_counts(request.steps)) * pool.page_bytes,
            running=len(self.batch.members),
        )
        self._send([request], self.batch.tokens[-1:], deliver)

    def _send(self, requests: list[Request], tokens: Tensor, deliver: Deliver) -> None:
        """Have the tokens delivered once the device has made them. The host stays one step ahead of it."""
        for request in requests:
            request.tokens_made += 1
        wait = download(tokens)
        self.flush()
        self._delivery = self._courier.submit(lambda: deliver(requests, wait()))
