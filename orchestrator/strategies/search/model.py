"""A Gaussian process that says how much a config is expected to improve on the best so far.

Two configs are alike by exp(-distance). The distance is a weighted sum over their features, and the weights
are fitted, so a knob that does not matter drops out.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import ndtr
from threadpoolctl import ThreadpoolController

from orchestrator.model.config import Config
from orchestrator.model.values import is_number

Array = NDArray[Any]

NOISE = 0.01  # a result's own variance, as a share of that between configs
FIT_STEPS = 6  # each fit starts from the last

# The matrices are small, and more threads would spin on the cores that trials are timed on.
one_thread = ThreadpoolController().wrap(limits=1)


class Features:
    """Describes a config by each axis's value: which it is, its rank, and whether it is a power of two.

    The first `labels` columns are equal or not. The rest lie between 0 and 1.
    """

    def __init__(self, examples: Sequence[Config]) -> None:
        self._codes: dict[str, dict[str, int]] = {}
        self._numbers: dict[str, Array] = {}  # in order
        self._with_powers: list[str] = []
        for axis in examples[0]:
            values = {repr(config[axis]): config[axis] for config in examples}
            numbers = sorted({value for value in values.values() if is_number(value)})
            if len(values) > 1:
                self._codes[axis] = {}
            if len(numbers) > 2:
                self._numbers[axis] = np.array(numbers, dtype=float)
                if len(set(is_power_of_two(self._numbers[axis]))) > 1:
                    self._with_powers.append(axis)
        self.labels = len(self._codes)
        self.axes = list(self._codes)  # of each column
        for axis in self._numbers:
            self.axes += [axis] * (1 + (axis in self._with_powers))

    def of(self, configs: Sequence[Config]) -> Array:
        columns: list[Any] = [
            [codes.setdefault(repr(config[axis]), len(codes)) for config in configs]
            for axis, codes in self._codes.items()
        ]
        for axis, known in self._numbers.items():
            values = np.array([one[axis] if is_number(one[axis]) else known[0] for one in configs], float)
            columns.append(np.interp(values, known, np.linspace(0, 1, len(known))))
            if axis in self._with_powers:
                columns.append(is_power_of_two(values))
        return np.array(columns, dtype=float).reshape(len(columns), len(configs)).T.copy()


def is_power_of_two(values: Array) -> Array:
    return np.asarray(np.frexp(values)[0] == 0.5)


class GaussianProcess:
    """Configs are rows of `Features`. Their merits are standardised, and more is better."""

    def __init__(self, features: int, labels: int) -> None:
        self._labels = labels
        self._usual = np.log(2 / max(features, 1))
        self._log_weights = np.full(features, self._usual)

    def distances(self, these: Array, those: Array) -> Array:
        weights, split = np.exp(self._log_weights), self._labels
        own = weights[:split]
        found = cdist(these[:, :split], those[:, :split], "hamming", w=own) * own.sum()
        if split < len(weights):
            found += cdist(
                these[:, split:] * weights[split:], those[:, split:] * weights[split:], "cityblock"
            )
        return np.asarray(found)

    @one_thread
    def fit(self, tried: Array, merits: Array) -> None:
        """Move the weights towards the likeliest, under a log-normal prior."""
        count = len(tried)
        gaps = np.minimum(abs(tried.T[:, :, None] - tried.T[:, None, :]), 1).reshape(-1, count * count)
        eye = np.eye(count)

        def cost(log_weights: Array) -> tuple[float, Array]:
            weights, surprise = np.exp(log_weights), log_weights - self._usual
            alike = np.exp(-weights @ gaps).reshape(count, count)
            factor = cho_factor(alike + NOISE * eye, check_finite=False)
            precision = cho_solve(factor, eye, check_finite=False)
            pull = precision @ merits
            variance = merits @ pull / count + 1e-12
            value = (count * np.log(variance) + surprise @ surprise) / 2 + np.log(factor[0].diagonal()).sum()
            by_pair = (np.outer(pull, pull) / variance - precision) * alike
            return value, weights * (gaps @ by_pair.ravel()) / 2 + surprise

        bounds = [(self._usual - 8, self._usual + 8)] * len(gaps)
        options = {"maxiter": FIT_STEPS}
        self._log_weights = minimize(cost, self._log_weights, jac=True, bounds=bounds, options=options).x

    @one_thread
    def predictions(self, candidates: Array, tried: Array, merits: Array) -> Array:
        alike = np.exp(-self.distances(tried, tried)) + NOISE * np.eye(len(tried))
        return np.asarray(np.exp(-self.distances(candidates, tried)) @ np.linalg.solve(alike, merits))

    @one_thread
    def improvements(
        self, candidates: Array, tried: Array, merits: Array, running: Array, best: float
    ) -> Array:
        """Return each candidate's expected improvement on `best`.

        A running config is taken to end as predicted, which keeps the next one away from it.
        """
        known, count = np.vstack([tried, running]), len(tried)
        factor = np.linalg.cholesky(np.exp(-self.distances(known, known)) + NOISE * np.eye(len(known)))
        whiten = solve_triangular(factor, np.eye(len(known)), lower=True, check_finite=False)
        whitened = whiten[:count, :count] @ merits
        alike = np.exp(-self.distances(known, candidates).astype(np.float32))
        basis = whiten.astype(np.float32) @ alike
        unexplained = np.maximum(1 - np.einsum("ij,ij->j", basis, basis), 1e-6)
        spread = np.sqrt(unexplained * (whitened @ whitened / count + 1e-12))
        lead = (whitened @ basis[:count] - best) / spread
        return np.asarray(spread * (lead * ndtr(lead) + np.exp(-(lead**2) / 2) / np.sqrt(2 * np.pi)))
