"""Tune's Optuna searcher, over the choices of a grid."""

import math
import warnings
from collections.abc import Mapping

from orchestrator.plan.points import Choice, Point


class Suggester:
    """Less is better. A point that cannot run scores infinity, so that the search moves away from it."""

    def __init__(self, choices: Mapping[str, Choice], seed: int) -> None:
        import optuna
        from optuna.distributions import CategoricalDistribution, IntDistribution
        from ray.tune.search.optuna import OptunaSearch

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space = {
            name: IntDistribution(0, c.size - 1) if c.ordered else CategoricalDistribution(range(c.size))
            for name, c in choices.items()
        }
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # The sweep starts with random configs of its own. The liar keeps parallel suggestions apart.
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=1, constant_liar=True)
        self._searcher = OptunaSearch(self._space, metric="score", mode="min", sampler=sampler)

    def ask(self, ticket: str) -> Point:
        return dict(self._searcher.suggest(ticket))

    def withdraw(self, ticket: str) -> None:
        self._searcher.on_trial_complete(ticket, error=True)

    def tell(self, ticket: str, score: float = math.inf) -> None:
        self._searcher.on_trial_complete(ticket, {"score": score})

    def add(self, point: Point, score: float) -> None:
        """A point that was not asked for. It lacks the choices in the parts of a sum that it did not take."""
        self._searcher.add_evaluated_point(dict.fromkeys(self._space, 0) | point, score)
