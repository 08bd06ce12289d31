"""What became of one request, and of all requests of a load."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field


@dataclass
class Request:
    """Its times are readings of `time.monotonic`."""

    start: float  # when it was due, which in an open loop can be before it was sent
    asked_tokens: int
    own_words: int  # the words of its prompt that no earlier request can have put in the server's cache
    first: float | None = None  # when the first text came
    end: float = math.nan
    input_tokens: int | None = None
    output_tokens: int | None = None
    early_tokens: float | None = 1  # those made by the time of the first text, if the stream shows how many
    cached_tokens: int | None = None
    error: str | None = None
    gaps_ms: Sequence[float] = ()  # between its chunks, from the first text on
    wanted_input: int | None = None  # the tokens that its prompt should have at least
    opener: "Request | None" = None  # the first of its conversation, if it is a later one

    @property
    def latency_s(self) -> float:
        return self.end - self.start

    @property
    def answering_s(self) -> float:
        """The time from its first text to its end, which holds no wait in a queue."""
        return 0.0 if self.first is None else self.end - self.first

    def milliseconds(self, latency: str, rank: int = 100) -> float | None:
        """Return its "ttft", "tpot", "latency", or "itl" at a percentile. A failed request's are infinite.

        An answer that came all at once has no TPOT. The TTFT of one without any text is its whole latency.
        """
        if self.error:
            return math.inf
        if latency == "itl":
            gaps = sorted(self.gaps_ms)
            return gaps[math.ceil(len(gaps) * rank / 100) - 1] if gaps else None
        if latency == "latency":
            return 1e3 * self.latency_s
        if latency == "ttft":
            return 1e3 * ((self.end if self.first is None else self.first) - self.start)
        if (
            self.first is None
            or self.early_tokens is None
            or not self.output_tokens
            or self.output_tokens == 1
        ):
            return None
        return 1e3 * self.answering_s / (self.output_tokens - self.early_tokens)


# It gets a request that has just ended and all that have been sent, and tells whether to send no more.
IsDecided = Callable[[Request, Sequence[Request]], bool]


@dataclass
class Traffic:
    """The requests of one load, in the order in which they were due."""

    start: float
    rate: float | None = None  # of an open loop
    requests: list[Request] = field(default_factory=list)
    was_stopped: bool = False  # before all of its requests were sent
    is_server_gone: bool = False
    busy_share: float = 0.0  # of the time, the client had work to do
    delays_s: list[float] = field(default_factory=list)  # how late the client woke, at regular checks
    energy_j: float | None = None  # of the server's GPUs
    server_metrics: dict[str, float | None] = field(default_factory=dict)

    @property
    def spans(self) -> list[tuple[float, float]]:
        """When each conversation began and ended."""
        openers = [(request.opener or request, request.end) for request in self.requests]
        return list({id(opener): (opener.start, end) for opener, end in openers}.values())

    @property
    def good(self) -> list[Request]:
        return [request for request in self.requests if not request.error]

    @property
    def errors(self) -> list[str]:
        return [request.error for request in self.requests if request.error]
