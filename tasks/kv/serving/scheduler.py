"""Continuous batching: what the device does next, and who gets each token."""

import queue
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor

from tasks.kv.serving.batch import Batch, Prefilled
from tasks.kv.serving.reader import PromptReader
from tasks.kv.serving.request import Refused, Request
from tasks.kv.serving.tally import Tally
from tasks.kv.serving.transfer import download

# Of the pool. The rest is for the pressed requests that come while the unpressed ones still run.
LAZY_SHARE = 0.75

# It gets some requests, and for each its next token or the reason that it will have none.
Deliver = Callable[[Sequence[Request], Sequence[int | Refused]], None]


class Next(NamedTuple):
    request: Request
    prefilled: Prefilled


class Scheduler:
    """Requests are served in the order that they came, and a prompt that fits goes before a decode step.

    Only a press knows how much of a prompt it keeps. So the first in line is prefilled outside the pool,
    and waits there, with its first token, until the pool has room for all of its answer.
    """

    def __init__(self, read: PromptReader, batch: Batch[Request], is_lazy: bool = False) -> None:
        self.batch, self.tally = batch, Tally()
        self._read, self._is_lazy = read, is_lazy
        self.admitted = self.pressed = 0  # requests, since the start
        self._waiting: queue.SimpleQueue[Request] = queue.SimpleQueue()
        self._next: Next | None = None
        self._courier = ThreadPoolExecutor(1)
        self._delivery: Future[None] | None = None

    @property
    def is_idle(self) -> bool:
        return not self.batch.members and self._next is None and self._waiting.empty()

    def submit(self, request: Request) -> None:
        """Take a request, from any thread."""
        self._waiting.put(request)

    def run(self, deliver: Deliver) -> NoReturn:
        while True:
            self.advance(deliver)

    @torch.no_grad()
    def advance(self, deliver: Deliver) -> None:
        """Admit one request, or else decode one step. With nothing to do, wait for a request."""
        if self._next is None and not (self.batch.members and self._waiting.empty()):
            self._prefill(self._waiting.get(), deliver)
        elif self._next and self.batch.has_room(self._next.prefilled, self._next.request.steps):
            self._admit(self._next, deliver)
        else:
            if self._next:
                self.tally.note_wait(self._next.request)
            self.batch.step()
            self._send(list(self.batch.members), self.batch.tokens, deliver)
        self._drop_ended()

    def flush(self) -> None:
        """Wait until every token made so far is delivered."""
        if self._delivery:
            self._delivery.result()

    def _drop_ended(self) -> None:
        for request in list(self.batch.members):
            if request.is_cancelled or request.tokens_made == request.max_tokens:
                self.batch.leave(request)
        if self._next and self._next.request.is_cancelled:
            self._next = None

    def _runs_short(self, request: Request) -> bool:
        """Return whether this request and those that run would crowd the pool if none were pressed.

        The free pages would not do. Under a lasting load they would keep most of the pool for a few unpressed
        requests, which every step has to read.
        """
        batch = self.batch
        pages = sum(batch.unpressed_pages(len(one.prompt) + one.steps) for one in (*batch.members, request))
        return pages > LAZY_SHARE * batch.pool.pages

    def _prefill(self, request: Request, deliver: Deliver) -> None:
        if request.is_cancelled:
            return
        try:
            prefilled = self._read(
                request.prompt, request.pixels, not self._is_lazy or self._runs_short(request)
            )
        except torch.OutOfMemoryError:
            raise  # as a refused request, it would pass for a lack of capacity
        except Exception as error:
            traceback.print_exc()
            deliver([request], [Refused(f"the method failed on this prompt: {error!r}")])
            return
        pool, pages = self.batch.pool, sum(prefilled.page_counts(request.steps))
        if pages > pool.pages:
            needs, has = (count * pool.page_bytes / 2**20 for count in (pages, pool.pages))
            deliver([request], [Refused(f"it needs {needs:.1f} MiB of cache, and the pool has {has:.1f}")])
        else:
            self._next = Next(request, prefilled)

    def _admit(self, first: Next, deliver: Deliver) -> None:
        request, prefilled = first
        pool, self._next = self.batch.pool, None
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
