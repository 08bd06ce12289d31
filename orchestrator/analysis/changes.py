"""How a metric differs between two configs, in words.

Only times and rates are faster or slower, and a percentage is always of the metric itself.
"""

import math
from collections.abc import Sequence
from typing import Any

from orchestrator.analysis import words
from orchestrator.model.plan import Plan
from orchestrator.model.question import Objective
from orchestrator.model.serving import CAPACITY
from orchestrator.model.units import is_rate, is_time, time_unit, unit_of
from orchestrator.stats.verdict import Speedup, Verdict

FEWEST_TIMES = 1.5  # a smaller factor is said in percent
WIDEST = 20  # the ratio of an interval's ends, beyond which it says nothing
PLAIN_TIMES = ("wall_s", "time_ms", "time", "ms", "s", "seconds")  # "faster" says all that these names do
# By the kind of metric: a rise in percent, a rise as a factor, a fall in percent, and a fall as a factor.
TEMPLATES = {
    "time": ("takes {} more time", "is {} slower", "takes {} less time", "is {} faster"),
    "rate": ("is {} faster", "is {} faster", "is {} slower", "is {} slower"),
    "capacity": ("serves {} more requests", "serves {} as many requests", "serves {} fewer requests", None),
    "amount": ("has {} higher {name}", "has {} higher {name}", "has {} lower {name}", None),
}


class MetricWords:
    def __init__(self, plan: Plan, goal: Objective, is_cost: bool = False) -> None:
        """A cost is always named, and is higher or lower even if it is a time."""
        metric, unit = goal.metric, plan.units.get(goal.metric)
        self._goal, self._time_unit = goal, time_unit(metric, plan.units)
        self._unit = unit_of(metric, plan.units) if metric in plan.labels else unit
        self._tolerance = f"{100 * plan.policy.tolerance:g}%"
        self.name = plan.labels.get(metric) or ("time" if metric in PLAIN_TIMES else metric)
        if is_cost or not (is_time(metric, unit) or is_rate(metric, unit)):
            self._kind = "amount"
        else:
            self._kind = "capacity" if metric == CAPACITY else "time" if is_time(metric, unit) else "rate"
        self.is_speed = self._kind != "amount" and goal.maximize == (self._kind != "time")
        self._in_metric = f" in {self.name}" if self._kind in ("time", "rate") and self.name != "time" else ""

    def value(self, value: Any) -> str:
        """Return a figure with its unit. A time gets the one that suits its size."""
        if self._time_unit and isinstance(value, float) and value:
            return words.in_handy_unit(value, self._time_unit)
        unit = self._unit or ("requests/s" if self._kind == "capacity" else None)
        return words.number(value) + (f" {unit}" if unit and value is not None else "")

    def verdict(self, verdict: Verdict) -> str:
        plain = {Verdict.FASTER: "better", Verdict.SLOWER: "worse"}
        return str(verdict) if self.is_speed else plain.get(verdict, str(verdict))

    def changed(self, speedups: Sequence[float], than: str = "") -> str:
        """Return "is 2.1× faster than a". Several speedups, all on one side of 1, give their range."""
        template, sizes = self._sized([min(speedups), max(speedups)], max(speedups, key=distance))
        text = template.format(" to ".join(dict.fromkeys(sizes)), name=self.name)
        return f"{text} {'as' if 'as many' in template else 'than'} {than}{self._in_metric}" if than else text

    def known(self, speedup: Speedup, than: str = "") -> str:
        """Return what a comparison shows, to follow a config's name: "takes 9% less time (7% to 12%)"."""
        ratio, low, high = speedup.ratio, speedup.low, speedup.high
        if speedup.verdict is Verdict.SAME:
            return f"is the same{f' as {than}{self._in_metric}' * bool(than)}, within {self._tolerance}"
        if speedup.verdict is Verdict.UNCLEAR:
            return f"is not shown to differ{f' from {than}' * bool(than)}{self._doubt(speedup)}"
        if not ratio:
            side = "better" if speedup.verdict is Verdict.FASTER else "worse"
            return f"has a {side} {self.name}{f' than {than}' * bool(than)}"
        text = self.changed([ratio], than)
        if not low or not high or low < 1 < high or high / low > WIDEST:
            return text
        digits = next((n for n in range(2) if len(set(self._sized([low, high], ratio, n)[1])) == 2), None)
        return (
            text
            if digits is None
            else "{} ({} to {})".format(text, *self._sized([low, high], ratio, digits)[1])
        )

    def _doubt(self, speedup: Speedup) -> str:
        ratio, low, high = speedup.ratio, speedup.low, speedup.high
        if not ratio:
            return ""
        if low is None or high is None:
            return f" (measured once, it {self.changed([ratio])})" if ratio != 1 else " (measured once)"
        if not low or not high / low <= WIDEST:
            return " (the repeats are too noisy to say more)"
        lowest, highest = map(shift, sorted(map(self._share, (low, high))))
        return f" (its {self.name} is between {lowest} and {highest})"

    def _share(self, speedup: float) -> float:
        """Return the config's figure as a multiple of the other's."""
        return speedup if self._goal.maximize else 1 / speedup

    def _sized(self, speedups: Sequence[float], like: float, digits: int = 0) -> tuple[str, list[str]]:
        """Return the template that suits the speedup `like`, and the sizes to put in it, the least first."""
        templates, share = TEMPLATES[self._kind], self._share(like)
        place = 2 * (share < 1)
        as_factor = templates[place + 1] if max(share, 1 / share) >= FEWEST_TIMES else None
        shares = sorted(map(self._share, speedups), key=distance)
        size = factor if as_factor else percent
        return as_factor or str(templates[place]), [size(one, digits) for one in shares]


def distance(ratio: float) -> float:
    return abs(math.log(ratio))


def factor(share: float, digits: int = 0) -> str:
    times = max(share, 1 / share)
    return words.ratio(times) if times >= 100 else f"{times:.{1 + digits + (times < 1.05)}f}×"


def percent(share: float, digits: int = 0) -> str:
    """Return how far a share is from 1. It rounds neither to 0% nor, below 1, to 100%."""
    size = 100 * abs(share - 1)
    nearest = min(size, 100 - size) if share < 1 else size
    digits += (size < 9.5 or nearest < 0.5) + (0 < nearest < 0.05)
    return f"{min(size, 99.99) if 0 < share < 1 else size:.{digits}f}%"


def extent(share: float) -> str:
    return factor(share) if share >= FEWEST_TIMES else percent(share)


def shift(share: float) -> str:
    """Return "9.0% lower" or "2.3× higher"."""
    return f"{extent(share)} {'higher' if share >= 1 else 'lower'}"
