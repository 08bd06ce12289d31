"""Where variants help and where they hurt."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import geometric_mean

from orchestrator.model.columns import Row


def slower(rows: Sequence[Row]) -> list[Row]:
    return sorted((row for row in rows if row.get("verdict") == "slower"), key=lambda row: row["speedup"])


def by_axis(rows: Sequence[Row], axes: Sequence[str]) -> list[Row]:
    """For each value of each axis: its comparisons, the share shown to be faster, and the mean speedup."""
    summary = []
    for axis in axes:
        cases = defaultdict(list)
        for row in rows:
            if row.get("verdict"):
                cases[row[axis]].append(row)
        for value, found in cases.items():
            verdicts = [row["verdict"] for row in found]
            summary.append(
                {
                    "axis": axis,
                    "value": value,
                    "cases": len(found),
                    **{
                        verdict: verdicts.count(verdict)
                        for verdict in ("faster", "slower", "same", "unclear")
                    },
                    "beneficial_share": verdicts.count("faster") / len(found),
                    "geometric_mean_speedup": geometric_mean(row["speedup"] for row in found),
                }
            )
    return summary
