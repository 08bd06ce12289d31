"""A window of a trace as a load's prompts and arrivals."""

import hashlib
import math
import random
from itertools import accumulate, count

from orchestrator.errors import BadInput
from orchestrator.subjects.served.load.prompts import WORDS, Prompt, Prompts, Ruler
from orchestrator.subjects.served.load.trace_file import Trace, TracedRequest

POOL_WORDS = 2**15
BLOCK_TAG_WORDS = 6  # that tell a block from all others
GOLDEN = (math.sqrt(5) - 1) / 2


class Window:
    """Some requests in a row, and as many from before them, if the trace has those."""

    def __init__(self, trace: Trace, length: int, number: int) -> None:
        """Windows with consecutive numbers lie far apart, and none comes again before all have come."""
        requests, self.block_tokens = trace.requests, trace.block_tokens
        self.choices = max(1, len(requests) // length - 1)
        stride = next(n for n in count(round(self.choices * GOLDEN)) if math.gcd(n, self.choices) == 1)
        start = min((1 + number * stride % self.choices) * length, len(requests) - length)
        self.earlier, self.requests = requests[:start][-length:], requests[start : start + length]

    @property
    def rate(self) -> float:
        """The requests a second, as they were recorded. A coarse clock gives many of them one timestamp."""
        times = {request.seconds for request in self.requests}
        if len(times) == 1:
            raise BadInput(
                f"the {len(self.requests)} requests of the trace's window all have one timestamp: "
                "raise the load's requests, or give it a concurrency"
            )
        mean_gap = (max(times) - min(times)) / (len(times) - 1)
        return len(self.requests) / (len(times) * mean_gap)

    @property
    def cached_share(self) -> float:
        return Trace(self.requests, self.block_tokens).cached_share(self.earlier)


class TracePrompts(Prompts):
    """Each series turns the window's blocks into other text.

    A longer series goes round the window again. Each lap finds as much cached as the first, since it has new
    text for every block that the earlier requests lacked.
    """

    def __init__(self, seed: int, window: Window, ruler: Ruler) -> None:
        super().__init__(seed)
        self._window, self._ruler = window, ruler
        self._warm = {block for request in window.earlier for block in request.blocks}
        self._block_words = max(1, round(window.block_tokens / ruler.tokens_per_word))
        # Drawing every word would take longer than a fast server takes to read it.
        pool = random.Random(f"{seed} pool").choices(WORDS, k=POOL_WORDS + self._block_words)
        self._pool = " ".join(pool) + " "
        self._offsets = list(accumulate((len(word) + 1 for word in pool), initial=0))

    def get(self, series: int, index: int) -> Prompt:
        lap, place = divmod(index, len(self._window.requests))
        return self._prompt(series, index, self._window.requests[place], lap)

    def earlier(self, series: int) -> list[Prompt]:
        """Their answers would never be in a later prompt, so one token of each is enough."""
        prompts = [self._prompt(series, -n, request) for n, request in enumerate(self._window.earlier, 1)]
        return [Prompt(prompt.content, 0, 1) for prompt in prompts]

    def arrivals(self, seed: int, count: int, rate: float) -> list[float]:
        requests, speed = self._window.requests, rate / self._window.rate
        times = [(request.seconds - requests[0].seconds) / speed for request in requests]
        laps = range(math.ceil(count / len(times)))
        return [lap * len(times) / rate + time for lap in laps for time in times][:count]

    def _prompt(self, series: int, index: int, request: TracedRequest, lap: int = 0) -> Prompt:
        words, size, blocks = self._ruler.words(request.input_tokens), self._block_words, request.blocks
        parts = []
        for place in range(math.ceil(words / size)):
            name = blocks[place] if place < len(blocks) else (index, place)
            own_lap = 0 if name in self._warm else lap
            parts.append(self._block(f"{series} {own_lap} {name!r}", min(size, words - place * size)))
        return Prompt("".join(parts).rstrip(), 0, request.output_tokens, request.input_tokens)

    def _block(self, name: str, words: int) -> str:
        """Return a block's first words, each with a space after it."""
        digest = hashlib.sha256(f"{self._seed} {name}".encode()).digest()
        tag = [WORDS[byte] for byte in digest[: min(words, BLOCK_TAG_WORDS)]]
        start = int.from_bytes(digest[-4:], "big") % POOL_WORDS
        return " ".join([*tag, self._pool[self._offsets[start] : self._offsets[start + words - len(tag)]]])
