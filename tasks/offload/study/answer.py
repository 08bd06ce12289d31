"""What each way of offloading saved and cost, against the resident run of the same workload."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

Row = dict[str, Any]
_WORKLOAD = ("workload", "in_features", "out_features", "seq_len", "batch_size", "dtype")
_WAY = ("method", "transfers", "chunk_size", "pool_tensors", "pool_mib", "only")


def summary(run: Any) -> str:
    rows = run.rows("status==ok")
    workloads = defaultdict(list)
    for row in rows:
        workloads[_axes(row, _WORKLOAD)].append(row)
    lines = [line for name, group in workloads.items() for line in _report(name, group)]
    if all(row["peak_mib"] is None for row in rows):
        lines.append("This ran on a CPU, where nothing overlaps and there is no GPU memory to save.")
    return "\n".join(lines)


def _report(workload: str, rows: list[Row]) -> Iterator[str]:
    """For each method, its fastest config and its smallest."""
    resident = next((row for row in rows if row["method"] == "resident"), None)
    yield workload + (f": resident takes {_cost(resident, None)}" if resident else ": no resident run")
    methods = defaultdict(list)
    for row in rows:
        if row is not resident:
            methods[row["method"], row["transfers"], row["only"]].append(row)
    for group in methods.values():
        fastest = min(group, key=lambda row: row["time_ms"])
        smallest = min(group, key=lambda row: (row["peak_mib"] or 0, row["time_ms"]))
        for row in [fastest] if smallest is fastest else [fastest, smallest]:
            yield f"  {_axes(row, _WAY)}: {_cost(row, resident)}"


def _cost(row: Row, resident: Row | None) -> str:
    text = f"{row['time_ms']:,.1f} ms"
    if resident:
        text += f" ({row['time_ms'] / resident['time_ms']:.2f}× the time: {row['verdict']})"
    if row["peak_mib"] is not None:
        text += f", {row['peak_mib']:,.0f} MiB"
        if resident:
            saved = 1 - row["peak_mib"] / resident["peak_mib"]
            text += f" ({abs(saved):.1%} {'less' if saved >= 0 else 'more'})"
    return text


def _axes(row: Row, names: tuple[str, ...]) -> str:
    return " ".join(f"{name}={row[name]}" for name in names if row[name] is not None)
