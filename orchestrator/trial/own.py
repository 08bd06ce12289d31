"""The folder and the port that a trial has to itself."""

import socket
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

from orchestrator.measure.recorder import recorder
from orchestrator.model.placeholders import FOLDER, PORT


@contextmanager
def values(wanted: Collection[str]) -> Iterator[dict[str, str]]:
    """Give the text for each of the placeholders `wanted`."""
    with ExitStack() as stack:
        found = {}
        if FOLDER in wanted:
            recorder.artifacts.mkdir(parents=True, exist_ok=True)
            found[FOLDER] = str(recorder.artifacts.resolve())
        if PORT in wanted:
            found[PORT] = str(stack.enter_context(free_port()))
        yield found


@contextmanager
def free_port() -> Iterator[int]:
    """Give a free port. On Linux no other trial gets it meanwhile, even before the program listens."""
    with socket.socket(socket.AF_UNIX) as claim:
        for _ in range(100):
            with socket.socket() as probe:
                probe.bind(("", 0))
                port = probe.getsockname()[1]
            with suppress(OSError):
                if sys.platform == "linux":
                    claim.bind(f"\0raysweep-port-{port}")
                break
        else:
            raise OSError("no free port was found")
        yield port
