"""`Chooser`: the most promising config of a workload, in a time that does not grow with the grid."""

import math
import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from statistics import fmean

import numpy as np

from orchestrator.errors import BadInput
from orchestrator.plan import points
from orchestrator.plan.expand import Drawn, Expansion
from orchestrator.strategies.search.model import Array, Features, GaussianProcess

FEWEST_RESULTS = 4  # with fewer, the choice is random
MOST_MODELLED, MOST_FITTED = 240, 120  # results. Beyond that: the best, the latest, and a random part
MOST_PAIRS = 400_000  # of a result and a candidate, in one choice
LEADERS = 4  # the best configs, whose surroundings are always among the candidates
FEWEST_EXPLAINED = 20  # results, to say which axes matter
EXPLAINED, LAST_FITS = 1000, 4  # random configs for that, and fits before it
LEAST_VARIED = 0.05  # of those. An axis that only a baseline varies would seem not to matter
LEAST_CHANCE = 0.01  # of running, for a config among failures
NEIGHBOURS = 100  # tried for each choice, if the survey is only a part of the grid


class Chooser:
    """One model predicts a config's merit if it runs, and another whether it runs.

    The best configs often lie next to failing ones, as the largest tiles that fit in memory do. A single
    model, to which a failure is a bad result, would keep away from them.
    """

    def __init__(
        self,
        expansion: Expansion,
        survey: Mapping[str, Drawn],
        workloads: Mapping[str, Sequence[str]],
        is_whole: bool,
    ) -> None:
        """`survey` has configs in random order, and `workloads` their keys. It may be the whole grid."""
        self._expansion, self._survey, self._is_whole = expansion, survey, is_whole
        self._choices = points.choices(expansion.grid)
        self._features = Features([one.config for one in survey.values()])
        self._keys = {name: list(keys) for name, keys in workloads.items()}
        self._rows = {
            name: self._features.of([survey[key].config for key in keys]) for name, keys in workloads.items()
        }
        self._places = {key: (name, n) for name, keys in workloads.items() for n, key in enumerate(keys)}
        self._is_free = {name: np.ones(len(keys), bool) for name, keys in workloads.items()}
        self._promise = {name: np.zeros(len(keys)) for name, keys in workloads.items()}  # when last weighed
        self._taken: dict[str, tuple[Drawn, Array]] = {}
        width = next(iter(self._rows.values())).shape[1]
        self._model, self._runs = (GaussianProcess(width, self._features.labels) for _ in range(2))
        self._fit_at = dict.fromkeys([self._model, self._runs], 0)  # so many results
        self._rng = np.random.default_rng(expansion.options.seed)
        self._random = random.Random(expansion.options.seed)

    def take(self, key: str, drawn: Drawn) -> None:
        """Never offer this config again."""
        self._taken[key] = drawn, self._features.of([drawn.config])[0]
        if key in self._places:
            workload, place = self._places[key]
            self._is_free[workload][place] = False

    def ranked(
        self, workload: str, own: Collection[str], merits: Mapping[str, float], running: Sequence[str]
    ) -> Iterator[tuple[str, Drawn]]:
        """Yield configs that are not taken, the best bet first. Some may be of another workload.

        `merits` are those of every workload, and `own` are the keys of this one's among them.
        """
        free, keys = np.flatnonzero(self._is_free[workload]), self._keys[workload]
        if merits:
            yield from self._by_improvement(workload, free, own, merits, running[-MOST_MODELLED // 2 :])
        for place in free:
            if self._is_free[workload][place]:
                yield keys[place], self._survey[keys[place]]

    def _by_improvement(
        self,
        workload: str,
        free: Array,
        own: Collection[str],
        merits: Mapping[str, float],
        running: Sequence[str],
    ) -> Iterator[tuple[str, Drawn]]:
        ran = {key: float(merit > -math.inf) for key, merit in merits.items()}
        standard = standardised(merits, FEWEST_RESULTS) or standardised(ran, FEWEST_RESULTS)
        if not standard:
            return
        ranked = sorted(standard, key=standard.__getitem__, reverse=True)
        leaders = ([key for key in ranked if key in own] or ranked)[:LEADERS]
        tried, results = self._fitted(self._model, standard, leaders)
        usual = fmean(ran.values())
        surprises = {key: ran[key] - usual for key in ran}
        outcomes = self._fitted(self._runs, surprises, leaders) if usual < 1 else None
        pairs = len(tried) + len(running) + (len(outcomes[0]) if outcomes else 0)
        places = self._shortlist(workload, free, leaders, MOST_PAIRS // pairs)
        near = [] if self._is_whole else list(self._neighbours(leaders).items())
        rows = np.vstack([self._rows[workload][places], self._features.of([one.config for _, one in near])])
        gains = self._model.improvements(rows, tried, results, self._rows_of(running), standard[leaders[0]])
        if outcomes:
            gains *= np.clip(usual + self._runs.predictions(rows, *outcomes), LEAST_CHANCE, 1)
        self._promise[workload][places] = gains[: len(places)]
        for number in np.argsort(-gains, kind="stable"):
            if number >= len(places):
                yield near[number - len(places)]
            else:
                key = self._keys[workload][places[number]]
                yield key, self._survey[key]

    def importance(self, merits: Mapping[str, float], axes: Sequence[str]) -> dict[str, float]:
        """Return each axis's share in how far the predictions move when it takes another config's value.

        It is empty if there are too few results to say.
        """
        if not (standard := standardised(merits, FEWEST_EXPLAINED)):
            return {}
        for _ in range(LAST_FITS):
            self._model.fit(*self._at_most(MOST_FITTED, standard, []))
        results, rng = self._at_most(MOST_MODELLED, standard, []), np.random.default_rng(0)
        rows = np.vstack(list(self._rows.values()))
        these, those = (rng.choice(rows, EXPLAINED) for _ in range(2))
        usual, moved = self._model.predictions(these, *results), {}
        for axis in axes:
            changed = np.where([own == axis for own in self._features.axes], those, these)
            if (changed != these).any(axis=1).mean() >= LEAST_VARIED:
                moved[axis] = float(np.mean((self._model.predictions(changed, *results) - usual) ** 2))
        total = sum(moved.values())
        return {axis: moved[axis] / total for axis in sorted(moved, key=lambda a: -moved[a])} if total else {}

    def _fitted(
        self, model: GaussianProcess, values: Mapping[str, float], leaders: list[str]
    ) -> tuple[Array, Array]:
        """Fit a model again if its results have grown by a tenth, and return those that it predicts from."""
        if len(values) >= self._fit_at[model]:
            model.fit(*self._at_most(MOST_FITTED, values, leaders))
            self._fit_at[model] = len(values) + 1 + len(values) // 10
        return self._at_most(MOST_MODELLED, values, leaders)

    def _rows_of(self, keys: Sequence[str]) -> Array:
        return np.array([self._taken[key][1] for key in keys]) if keys else self._features.of([])

    def _at_most(self, count: int, merits: Mapping[str, float], leaders: list[str]) -> tuple[Array, Array]:
        """Return the features and the merits of so many results."""
        keys = list(merits)
        if len(keys) > count:
            best = sorted(keys, key=merits.__getitem__)[-count // 3 :]
            wanted = [*leaders, *best, *keys[-count // 3 :], *self._random.sample(keys, count)]
            keys = list(dict.fromkeys(wanted))[:count]
        return self._rows_of(keys), np.array([merits[key] for key in keys])

    def _shortlist(self, workload: str, free: Array, leaders: list[str], count: int) -> Array:
        """Return up to so many of the free places: near a leader, promising before, or at random."""
        if len(free) <= count:
            return free
        away = self._model.distances(self._rows_of(leaders), self._rows[workload]).min(axis=0)
        orders = (away[free], -self._promise[workload][free], self._rng.random(len(free)))
        return np.unique([free[np.argpartition(order, count // 3)[: count // 3]] for order in orders])

    def _neighbours(self, leaders: list[str]) -> dict[str, Drawn]:
        found = {}
        for _ in range(NEIGHBOURS):
            start = self._taken[self._random.choice(leaders)][0].point
            point = points.near(start, self._choices, self._random)
            with suppress(BadInput):  # the task refuses it, which must not end a sweep that is under way
                if (config := self._expansion.at(point)) is not None:
                    found[self._expansion.key(config)] = Drawn(point, config)
        return {key: drawn for key, drawn in found.items() if key not in self._taken}


def standardised(merits: Mapping[str, float], fewest: int) -> dict[str, float]:
    """Return the merits of the configs that ran, with mean 0 and variance 1; none if few or equal."""
    known = {key: merit for key, merit in merits.items() if merit > -math.inf}
    if len(known) < fewest or len(set(known.values())) < 2:
        return {}
    values = np.array(list(known.values()))
    return dict(zip(known, (values - values.mean()) / values.std(), strict=True))
