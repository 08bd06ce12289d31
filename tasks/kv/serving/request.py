"""One request, as the protocol hands it to the scheduler."""

from dataclasses import dataclass

from torch import Tensor


class Refused(Exception):
    """A request cannot be served. The others go on."""


@dataclass(eq=False)
class Request:
    prompt: list[int]  # with `IMAGE` for the tokens of its images
    max_tokens: int
    pixels: Tensor | None = None  # (image, channel, height, width)
    is_cancelled: bool = False  # any thread may set it
    tokens_made: int = 0  # or queued on the device

    @property
    def steps(self) -> int:
        return self.max_tokens - 1  # prefill makes the first token
