"""A series of samples.parquet, as one line for each config."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.analysis.run_data import RunData
from orchestrator.model.config import grouped
from orchestrator.store.samples import VALUES

MOST_STEPS = 250


@dataclass(frozen=True)
class Kind:
    name: str
    timed: bool  # milliseconds from a clock, and not values that the task recorded
    longest: int


@dataclass(frozen=True)
class SeriesStep:
    """A step, or a stretch of steps in a long series. Its values are None if any sample is not finite."""

    step: float
    median: float | None
    low: float | None
    high: float | None


class Samples:
    """The samples of the trials that count."""

    def __init__(self, run_data: RunData) -> None:
        self._run_data = run_data
        self.named = cache(lambda name: SampleSeries(run_data.tables.samples, self._rows[name]))

    @cached_property
    def _rows(self) -> dict[str, list[int]]:
        """The rows of each name in the table of series."""
        table = self._run_data.tables.samples
        if not len(table):
            return {}
        counted = {trial["trial__id"] for trial in self._run_data.counted("trial__id")}
        rows = (row for row, trial in enumerate(table["trial__id"].to_pylist()) if trial in counted)
        return grouped(rows, table["sample__name"].to_pylist().__getitem__)

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        table = self._run_data.tables.samples
        is_timed = pc.is_valid(table["sample__clock"]).to_numpy()
        lengths = pc.list_value_length(table[VALUES]).to_numpy()
        return {
            name: Kind(name, bool(is_timed[rows].any()), int(lengths[rows].max()))
            for name, rows in self._rows.items()
        }


class SampleSeries:
    def __init__(self, table: pa.Table, rows: list[int]) -> None:
        keys = dict(zip(rows, table["config__id"].take(rows).to_pylist(), strict=True))
        self._values = table[VALUES]
        self.configs = grouped(rows, keys.__getitem__)  # the rows of each

    def line(self, key: str) -> Iterator[SeriesStep]:
        """The median over the repeats that reached each step, and their range.

        A long series is cut into stretches. Their range is of every sample in them, so a spike still shows.
        """
        repeats = [self._values[row].values.to_numpy() for row in self.configs[key]]
        last = max(map(len, repeats)) - 1
        width = last // MOST_STEPS + 1
        for first in range(0, last + 1, width):
            # NaN sorts last, so the two ends show any fault.
            values = np.sort(np.concatenate([repeat[first : first + width] for repeat in repeats]))
            low, high = float(values[0]), float(values[-1])
            middle = (first + min(last, first + width - 1)) / 2
            if math.isfinite(low) and math.isfinite(high):
                median = values[(len(values) - 1) // 2] / 2 + values[len(values) // 2] / 2
                yield SeriesStep(middle, float(median), low, high)
            else:
                yield SeriesStep(middle, None, None, None)
