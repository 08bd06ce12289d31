"""Stopping a load as soon as it is certain to break a limit."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.model.constraint import Clause
from orchestrator.model.serving import PERCENTILE_METRICS
from orchestrator.subjects.served.load.limits import Limits
from orchestrator.subjects.served.load.request import Request


class EarlyFailure:
    """Tells when a load of `count` requests has failed, whatever its other requests will do."""

    def __init__(self, limits: Limits, count: int) -> None:
        self._limits, self._count = limits, count
        self._broken: Counter[Clause] = Counter()
        # A limit on the first token need not wait for the answer's end. It is judged once it has run out.
        self._on_first = {c for c in limits.on_requests if PERCENTILE_METRICS[c.column][0] == "ttft"}
        self._patience_s = max((clause.limit(float, {}) for clause in self._on_first), default=math.inf) / 1e3
        self._firsts_judged = 0

    def is_certain(self, ended: Request, sent: Sequence[Request]) -> bool:
        """Take note of a request that has just ended, and of the others as they stand."""
        self._broken.update(set(self._limits.broken_by(ended)) - self._on_first)
        self._judge_first_tokens(sent, now=ended.end)
        for clause, broken in self._broken.items():
            latency, rank = PERCENTILE_METRICS[clause.column]
            # The percentile of the gaps is over all of them, so a few requests decide nothing.
            if latency != "itl" and broken > math.ceil(self._count * (100 - rank) / 100) + 1:
                return True
        return bool(ended.error)

    def _judge_first_tokens(self, sent: Sequence[Request], now: float) -> None:
        while self._firsts_judged < len(sent) and sent[self._firsts_judged].start + self._patience_s < now:
            request = sent[self._firsts_judged]
            so_far = replace(request, end=now) if math.isnan(request.end) else request
            self._broken.update(self._on_first.intersection(self._limits.broken_by(so_far)))
            self._firsts_judged += 1
