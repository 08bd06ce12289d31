"""How many of an answer's tokens were made after its first text arrived, which is what TPOT divides by.

A server may count tokens that it never sends, such as reasoning, and may put several in one event.
"""

import re
from dataclasses import dataclass, field

from orchestrator.subjects.served.load.request import Request

TEXT = re.compile(
    rb'"(?:text|content|reasoning_content|reasoning|arguments|refusal)"\s*:\s*"((?:[^"\\]|\\.)*)"'
)
REASONING = re.compile(rb'"reasoning(?:_content)?"\s*:\s*"[^"]|"(?:text|content)"\s*:\s*"\s*<think')
PIECE = re.compile(r" ?(?:[A-Za-z]+|\\u\w{4}|\\.|.)")  # a word or another character, which is about one token
MOST_TOKENS_A_PIECE = 2  # on average, in events with several pieces
SLACK = 1.15  # by which counts and times may differ and still agree


@dataclass
class Stream:
    """An answer's events from its first text on. They are parsed only if some token had none of its own."""

    first: list[bytes] = field(default_factory=list)  # those that arrived together with the first text
    later: list[bytes] = field(default_factory=list)
    reasoning_tokens: int = 0

    def later_tokens(self, request: Request) -> float | None:
        """Return the number for a whole answer, or None if its stream does not show it."""
        if request.first is None or not request.output_tokens:
            return None
        tokens, events = request.output_tokens, len(self.first) + len(self.later)
        is_reasoning_sent = REASONING.search(self.first[0]) or events > tokens - self.reasoning_tokens + 1
        tokens -= 0 if is_reasoning_sent else self.reasoning_tokens
        if events + bool(self.later) >= tokens:  # the last token may come with the finish
            return tokens - len(self.first) if tokens > len(self.first) else None

        first, later = list(map(pieces, self.first)), list(map(pieces, self.later))
        room = sum(1 if count == 1 else MOST_TOKENS_A_PIECE * count for count in first + later)
        if tokens <= SLACK * room:  # the text holds them all, so it shows where they are
            share = sum(later) / sum(first + later)
            return min(max(share * tokens, len(later)), tokens - len(first)) or None
        # Some were never sent. That matters unless there was no time to make them before the first text.
        is_early = request.latency_s <= SLACK * request.answering_s
        return tokens - len(first) if is_early else None


def pieces(event: bytes) -> int:
    text = b"".join(TEXT.findall(event)).decode(errors="replace")
    return max(1, len(PIECE.findall(text)))
