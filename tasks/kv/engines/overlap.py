"""Running one layer's compression on a second CUDA stream while the model goes on."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@functools.cache
def _side_stream() -> torch.cuda.Stream:
    # Always the same one, since torch caches memory per stream. High priority lets its short kernels
    # in between the blocks of the model's long ones.
    return torch.cuda.Stream(priority=-1)


class Overlap:
    """At most one job is in flight, so at most one extra layer's uncompressed cache stays alive."""

    def __init__(self) -> None:
        self._inputs: object = None

    @contextmanager
    def job(self, inputs: object) -> Iterator[None]:
        """Run the block on the second stream. `inputs` holds every tensor that it reads."""
        self.join()
        _side_stream().wait_stream(torch.cuda.current_stream())
        # Freed earlier, their memory would be reused by the model while the job still reads it.
        self._inputs = inputs
        with torch.cuda.stream(_side_stream()):
            yield

    def join(self) -> None:
        """Make the model's stream, not the host, wait for the job."""
        if self._inputs is not None:  # a graph's capture cannot wait for a stream that has no part in it
            torch.cuda.current_stream().wait_stream(_side_stream())
        self._inputs = None
