"""What each way of offloading saved and cost, against the resident run of the same workload."""

from collections import defaultdict
from typing import Any

from tasks.common.tables import Row, figure, paragraphs, table

_WORKLOAD = ("workload", "in_features", "out_features", "seq_len", "batch_size", "dtype", "graph")
_METHOD = ("method", "transfers", "only")
_WAY = ("transfers", "chunk_size", "pool_tensors", "pool_mib", "only")


def summary(run: Any) -> str:
    """Return each method's fastest config and its smallest, as the engine's conclusion picks them."""
    conclusion = run.conclusion(minimize="time_ms", each=[*_WORKLOAD, *_METHOD], costs={"peak_mib": "lower"})
    picked = defaultdict(list)
    for standing in conclusion.workloads:
        for result in filter(None, [standing.winner, standing.cheapest.get("peak_mib")]):
            if result.config["method"] != "resident":
                picked[_axes(result.config, _WORKLOAD)].append(result.values)

    rows = run.rows("status==ok")
    residents = {_axes(row, _WORKLOAD): row for row in rows if row["method"] == "resident"}
    parts = []
    for workload in residents | picked:
        resident = residents.get(workload)
        shown = [resident, *picked[workload]] if resident else picked[workload]
        title = workload if resident else f"{workload}, with no resident run"
        parts.append(table(title, [_cells(row, resident) for row in shown]))
    if all(row["peak_mib"] is None for row in rows):
        parts.append("This ran on a CPU, where nothing overlaps and there is no GPU memory to save.")
    return paragraphs(parts)


def _cells(row: Row, resident: Row | None) -> Row:
    cells = {
        "method": f"{row['method']} {_axes(row, _WAY)}".strip(),
        "ms": f"{row['time_ms']:,.1f}",
        "time": f"{1 / row['speedup']:.2f}×" if row.get("verdict") else None,
        "verdict": row.get("verdict"),
        "peak MiB": figure(row["peak_mib"], ",.0f"),
    }
    if resident and row is not resident and row["peak_mib"] is not None:
        saved = 1 - row["peak_mib"] / resident["peak_mib"]
        cells["memory"] = f"{abs(saved):.1%} {'less' if saved >= 0 else 'more'}"
    return cells


def _axes(row: Row, names: tuple[str, ...]) -> str:
    return " ".join(f"{name}={row[name]}" for name in names if row[name] is not None)
