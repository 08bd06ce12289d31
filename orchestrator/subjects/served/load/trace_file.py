"""Reading a trace in Mooncake's JSON Lines: each request's time, lengths and blocks of its prompt."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.model.values import is_number
from orchestrator.subjects.served.load.prompt_file import parsed, read_lines, whole_number

FORM = 'a line has "timestamp" in ms, "input_length" and "output_length", and may have "hash_ids"'
NEEDED = ("timestamp", "input_length", "output_length")
BLOCK_SIZES = (512, *(2**power for power in range(13)))  # Mooncake's own comes first
LONGEST = 10**7  # tokens
TEXT_ERROR = 0.02  # by which a prompt's text may be longer than it should be


@dataclass(frozen=True)
class TracedRequest:
    seconds: float
    input_tokens: int
    output_tokens: int
    blocks: tuple[int | str, ...]  # equal ids are equal text


@dataclass(frozen=True)
class Trace:
    requests: list[TracedRequest]  # by time
    block_tokens: int

    def within(self, context: int | None) -> "Trace":
        """Return it without the requests that might not fit in a context of so many tokens."""
        most = context or math.inf
        fitting = [r for r in self.requests if r.input_tokens * (1 + TEXT_ERROR) + r.output_tokens <= most]
        return replace(self, requests=fitting)

    def cached_share(self, earlier: Iterable[TracedRequest] = ()) -> float:
        """Return the share of its prompts' tokens that a cache without a limit would have."""
        seen = {block for request in earlier for block in request.blocks}
        cached = 0
        for request in self.requests:
            known = next(n for n, block in enumerate([*request.blocks, None]) if block not in seen)
            cached += min(known * self.block_tokens, request.input_tokens)
            seen.update(request.blocks)
        return cached / sum(request.input_tokens for request in self.requests)


def read_trace(file: Path) -> Trace:
    """Raise `BadInput`, naming the line, if the file is no trace."""
    sizes: list[int] = list(BLOCK_SIZES)  # those that all lines so far agree with

    def read_request(line: str) -> TracedRequest:
        nonlocal sizes
        request = request_of(parsed(line))
        if count := len(request.blocks):
            tokens, expected = request.input_tokens, sizes[0]
            # Some traces give no id to a last block that is not full.
            sizes = [size for size in sizes if tokens // size <= count <= math.ceil(tokens / size)]
            if not sizes:
                raise BadInput(f"its {count} hash_ids are not {tokens} tokens in blocks of {expected}")
        return request

    requests = sorted(read_lines(file, "requests", read_request), key=lambda request: request.seconds)
    return Trace(requests, sizes[0])


def is_id(value: Any) -> bool:
    return type(value) in (int, str) or (type(value) is float and value.is_integer())


def request_of(fields: Any) -> TracedRequest:
    if not isinstance(fields, dict):
        raise BadInput(FORM)
    for name in (name for name in NEEDED if fields.get(name) is None):
        raise BadInput(f"it has no {name}: {FORM}")
    if not is_number(milliseconds := fields["timestamp"]):
        raise BadInput(f"timestamp must be a number of milliseconds, not {milliseconds!r}")
    blocks = [] if fields.get("hash_ids") is None else fields["hash_ids"]
    if not isinstance(blocks, list) or not all(map(is_id, blocks)):
        raise BadInput("hash_ids must be a list of whole numbers")
    prompt, answer = whole_number(fields, "input_length", 1), whole_number(fields, "output_length", 0)
    if prompt + answer > LONGEST:
        raise BadInput(f"it has more than the limit of {LONGEST:,} tokens")
    ids = tuple(int(block) if type(block) is float else block for block in blocks)
    return TracedRequest(milliseconds / 1e3, prompt, max(1, answer), ids)
