"""Where variants help and where they hurt."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import geometric_mean

from orchestrator.model.columns import Row
from orchestrator.results.config_result import ConfigResult
from orchestrator.stats.verdict import Verdict

COLUMN_ORDER = (Verdict.FASTER, Verdict.SLOWER, Verdict.SAME, Verdict.UNCLEAR)


def slower(results: Iterable[ConfigResult]) -> list[ConfigResult]:
    """Return the variants that are slower than their baselines, the worst first."""
    found = [result for result in results if result.verdict is Verdict.SLOWER]
    return sorted(found, key=lambda result: result.values["speedup"])


def by_axis(results: Sequence[ConfigResult], axes: Sequence[str]) -> list[Row]:
    """Return a row for each value of each axis: its verdicts, and its mean speedup."""
    summary = []
    for axis in axes:
        by_value = defaultdict(list)
        for result in results:
            if result.verdict:
                by_value[result.values[axis]].append(result)
        for value, cases in by_value.items():
            counts = Counter(case.verdict for case in cases)
            row = {"axis": axis, "value": value, "cases": len(cases)}
            row |= {verdict.value: counts[verdict] for verdict in COLUMN_ORDER}
            row["beneficial_share"] = counts[Verdict.FASTER] / len(cases)
            row["geometric_mean_speedup"] = geometric_mean(case.values["speedup"] for case in cases)
            summary.append(row)
    return summary
