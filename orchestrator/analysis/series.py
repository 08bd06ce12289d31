"""A series of samples.parquet, as one line for each config."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.analysis.run_data import RunData

MOST_STEPS = 250


@dataclass(frozen=True)
class Kind:
    name: str
    timed: bool  # milliseconds from a clock, and not values that the task recorded
    longest: int


@dataclass(frozen=True)
class Step:
    """A step, or a stretch of steps in a long series. Its values are None if any sample is not finite."""

    step: float
    median: float | None
    low: float | None
    high: float | None


class Samples:
    """The samples of the trials that count."""

    def __init__(self, run_data: RunData) -> None:
        self._run_data = run_data
        self._series: dict[str, Series] = {}

    @cached_property
    def _table(self) -> pa.Table:
        names = ["config__id", "trial__id", "sample__name", "sample__clock", "sample__step", "sample__value"]
        table = self._run_data.tables.samples.select(names)
        ids = [trial["trial__id"] for trial in self._run_data.counted("trial__id")] if table.num_rows else []
        counts = pc.is_in(table["trial__id"], pa.array(ids, pa.string()))
        return table.drop_columns("trial__id").filter(counts)

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        grouped = self._table.group_by("sample__name", use_threads=False)
        found = grouped.aggregate([("sample__clock", "count"), ("sample__step", "max")]).to_pylist()
        return {
            row["sample__name"]: Kind(
                row["sample__name"], row["sample__clock_count"] > 0, row["sample__step_max"] + 1
            )
            for row in found
        }

    def named(self, name: str) -> "Series":
        if name not in self._series:
            self._series[name] = Series(self._table.filter(pc.equal(self._table["sample__name"], name)))
        return self._series[name]


class Series:
    def __init__(self, table: pa.Table) -> None:
        keys = table["config__id"].dictionary_encode().combine_chunks()
        codes = keys.indices.to_numpy()
        self._order = np.argsort(codes, kind="stable")
        edges = np.cumsum([0, *np.bincount(codes)])
        self._spans = {
            key: slice(edges[i], edges[i + 1]) for i, key in enumerate(keys.dictionary.to_pylist())
        }
        self._steps, self._values = table["sample__step"].to_numpy(), table["sample__value"].to_numpy()

    @property
    def configs(self) -> Collection[str]:
        return self._spans.keys()

    def line(self, key: str) -> Iterator[Step]:
        """The median over the repeats that reached each step, and their range.

        A long series is cut into stretches. Their range is of every sample in them, so a spike still shows.
        """
        rows = self._order[self._spans[key]]
        steps, values = self._steps[rows], self._values[rows]
        last = int(steps.max())
        width = last // MOST_STEPS + 1
        stretches = steps // width
        values = values[np.lexsort((values, stretches))]  # NaN sorts last, so the two ends show any fault
        sizes = np.bincount(stretches)
        starts = np.cumsum(sizes) - sizes
        low, high = values[starts], values[starts + sizes - 1]
        with np.errstate(invalid="ignore"):
            median = values[starts + (sizes - 1) // 2] / 2 + values[starts + sizes // 2] / 2
        finite = (np.isfinite(low) & np.isfinite(high)).tolist()
        for index, found in enumerate(zip(median.tolist(), low.tolist(), high.tolist(), strict=True)):
            middle = (index * width + min(last, (index + 1) * width - 1)) / 2
            yield Step(middle, *found) if finite[index] else Step(middle, None, None, None)
