"""When the requests of an open loop are due."""

import random

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincinv

MOST_DRAWS = 256
MOST_VALUES = 2**18  # in all draws together. A long load gets fewer draws, and its luck evens out by itself
FEWEST_RUNS = 5  # a run of requests is looked at if the load is this many times as long


def poisson_arrivals(seed: int, count: int, rate: float) -> list[float]:
    """Return the seconds at which requests are due.

    They are a Poisson process, given that it has `count` arrivals in count / rate seconds. So the load has
    exactly its rate, where 200 free arrivals would miss it by 7%. Of many such draws, this is the one whose
    bursts are the most typical, since a tail latency depends on the few worst of them.
    """
    generator = np.random.default_rng(random.Random(f"{seed} arrivals").getrandbits(64))
    draws = min(MOST_DRAWS, max(1, MOST_VALUES // count))
    times = np.sort(generator.uniform(0, count, (draws, count)))
    chosen = oddness(times).argmin() if draws > 1 else 0
    return (times[chosen] / rate).tolist()


def oddness(times: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return how unlike an endless Poisson process each row of arrivals is, at a rate of 1.

    There the time that a run of n requests takes has a gamma distribution. Its cube root is nearly normal,
    with a variance of n^(-1/3) / 9, so bursts weigh as much as lulls, and short runs as much as long ones.
    """
    draws, count = times.shape
    total, run = np.zeros(draws), 1
    while run * FEWEST_RUNS <= count:
        spans = np.sort(times[:, run:] - times[:, :-run])
        expected = gammaincinv(run, (np.arange(count - run) + 0.5) / (count - run))
        total += np.mean((np.cbrt(spans) - np.cbrt(expected)) ** 2, axis=1) * np.cbrt(run)
        run *= 2
    return total
