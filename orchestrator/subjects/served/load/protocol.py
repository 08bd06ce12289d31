"""The OpenAI chat and completions protocols: a request's body, and the events of a streamed answer."""

import json
import re
from contextlib import suppress
from itertools import pairwise
from typing import Any

from orchestrator.subjects.served.load.pace import Stream
from orchestrator.subjects.served.load.prompts import Prompt, as_messages
from orchestrator.subjects.served.load.request import Request
from orchestrator.subjects.served.load.settings import Load

PATHS = {"chat": "/v1/chat/completions", "completions": "/v1/completions"}
TEXT_FIELDS = ("content", "reasoning_content", "reasoning", "tool_calls", "refusal")  # of a chat's delta
ABORTED = ("abort", "error", "cancelled", "content_filter")  # reasons for which an answer is not whole
LONGEST_MESSAGE = 300
# After the first token, only an event with one of these in it is worth parsing.
NEWS = re.compile(rb'"finish_reason"\s*:\s*"|"completion_tokens"|"error"|\[DONE\]')


def request_body(load: Load, model: str | None, prompt: Prompt) -> bytes:
    body: dict[str, Any] = {"model": model}
    body |= {"messages": as_messages(prompt.content)} if load.api == "chat" else {"prompt": prompt.content}
    body |= {"max_tokens": prompt.output_tokens, "ignore_eos": True}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    body |= load.extra_fields
    return json.dumps({name: value for name, value in body.items() if value is not None}).encode()


def server_message(body: bytes) -> str:
    """Return the message in an error's body, on one line."""
    text = body.decode(errors="replace")
    try:
        document = json.loads(text)
        error = document.get("error") or document
        text = str(error["message"] if isinstance(error, dict) else error)
    except (ValueError, AttributeError, KeyError):
        pass  # it is not in OpenAI's form, so all of it is shown
    return " ".join(text.split())[:LONGEST_MESSAGE]


class Answer:
    """Reads a stream of server-sent events into a `Request`."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._unfinished_line = b""
        self._has_events = False
        self._stream = Stream()
        self._times: list[float] = []  # of the stream's events
        self._finish_reason: str | None = None
        self._ended: float | None = None  # when the server said that the answer was over

    def feed(self, data: bytes, now: float) -> None:
        """Take the bytes that arrived at the time `now`."""
        *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                if self._request.first is None or NEWS.search(line):
                    self._read_event(line[5:].strip(), now)
                else:
                    self._keep(line, now)
            elif line.startswith(b"error:"):
                self._fail(f"the server reported an error: {server_message(line[6:])}")

    def close(self, now: float) -> None:
        """Take the end of the stream, and decide whether the answer is whole."""
        self.feed(b"\n", now)
        request = self._request
        request.end = now if self._ended is None else self._ended
        if not self._has_events:
            self._fail("the server's answer was not a stream of events")
        elif self._ended is None:
            self._fail("the answer was cut off: its stream ended early")
        elif self._finish_reason in ABORTED:
            self._fail(f"the answer was cut off: the server ended it with {self._finish_reason!r}")
        elif request.output_tokens is None:
            self._fail("the server reported no token counts: it must support stream_options.include_usage")
        elif not request.output_tokens:
            self._fail("the answer had no tokens")
        elif request.output_tokens < request.asked_tokens and self._finish_reason in ("length", None):
            self._fail("the answer was cut off before output_tokens, as when the server's context is full")
        else:
            later = self._stream.later_tokens(request)
            request.early_tokens = request.output_tokens - later if later else None
            request.gaps_ms = [1e3 * (after - before) for before, after in pairwise(self._times)]

    def text(self) -> str:
        """Return a whole answer as a user's program would send it back, which is without its reasoning."""
        parts = []
        for data in (*self._stream.first, *self._stream.later):
            with suppress(ValueError, AttributeError, TypeError, KeyError):
                for choice in json.loads(data.removeprefix(b"data:").decode(errors="replace"))["choices"]:
                    parts.append(choice.get("text") or (choice.get("delta") or {}).get("content") or "")
        return "".join(parts)

    def _keep(self, event: bytes, now: float) -> None:
        self._times.append(now)
        (self._stream.first if now == self._request.first else self._stream.later).append(event)

    def _fail(self, cause: str) -> None:
        self._request.error = self._request.error or cause

    def _read_event(self, data: bytes, now: float) -> None:
        self._has_events = True
        if data == b"[DONE]":
            self._ended = self._ended or now
            return
        try:
            event = json.loads(data.decode(errors="replace") or "{}")
            if event.get("error") or event.get("object") == "error":
                self._fail(f"the server reported an error: {server_message(data)}")
            for choice in event.get("choices") or ():
                self._read_choice(choice, data, now)
            if usage := event.get("usage"):
                self._read_usage(usage)
        except (ValueError, AttributeError, TypeError, KeyError):
            self._fail(f"the server sent an event outside the protocol: {server_message(data)}")

    def _read_choice(self, choice: dict[str, Any], event: bytes, now: float) -> None:
        delta = choice.get("delta") or {}
        has_text = choice.get("text") or any(delta.get(name) for name in TEXT_FIELDS)
        if has_text and self._request.first is None:
            self._request.first = now
        if self._request.first is not None and (has_text or not choice.get("finish_reason")):
            self._keep(event, now)
        # The last tokens may have no text, so the end is the finish and not the last text.
        if reason := choice.get("finish_reason"):
            self._finish_reason, self._ended = reason, now

    def _read_usage(self, usage: dict[str, Any]) -> None:
        request = self._request
        request.input_tokens = int(usage["prompt_tokens"])
        request.output_tokens = int(usage["completion_tokens"])
        request.cached_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        details = usage.get("completion_tokens_details") or usage  # SGLang has it beside the other counts
        self._stream.reasoning_tokens = int(details.get("reasoning_tokens") or 0)
