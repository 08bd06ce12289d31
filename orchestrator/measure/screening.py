"""The trial's side of a screening beside others: a rough timing, in a turn during which they are stopped."""

from collections.abc import Callable
from time import perf_counter

from orchestrator.measure import cuda, team
from orchestrator.measure.recorder import recorder

# What a trial asks its supervisor: whether it runs beside others; for a turn; whether that one counted.
TIMING, TURN, TURN_ENDS = "timing begins", "turn begins", "turn ends"
FEWEST, SHORTEST_S, LONGEST_S = 5, 0.005, 0.1  # samples, and their time. The last overrules the first
# A GPU gives each context slices of a millisecond or more. A free one runs an empty kernel far sooner.
WATCH_S, FREE_S = 0.003, 0.0004


def is_beside_others() -> bool:
    return not team.current() and bool(recorder.ask(TIMING))


def in_turn(sample: Callable[[], float]) -> list[float]:
    """Return a few samples. They are taken again while work that others have queued is still on the GPU."""
    sample()  # these allocate and load what they need, for which nobody should wait
    gpu_is_free()
    while True:
        recorder.ask(TURN)
        values = few(sample) if gpu_is_free() else []
        if recorder.ask(TURN_ENDS, bool(values) and gpu_is_free()):
            return values


def few(sample: Callable[[], float]) -> list[float]:
    sample()  # the others have had the caches
    began, values = perf_counter(), [sample()]
    while (spent := perf_counter() - began) < SHORTEST_S or (len(values) < FEWEST and spent < LONGEST_S):
        values.append(sample())
    return values


def gpu_is_free() -> bool:
    """Return whether empty kernels run at once, as they do unless another process has work on the GPU."""
    driver = cuda.driver() if recorder.device != "cpu" else None
    return not driver or all(driver.longest_wait_s(gpu, WATCH_S) < FREE_S for gpu in driver.devices_in_use())
