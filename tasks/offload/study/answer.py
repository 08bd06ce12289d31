"""What each way of offloading saved and cost, against the resident run of the same workload."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

Row = Mapping[str, Any]
_WORKLOAD = ("workload", "in_features", "out_features", "seq_len", "batch_size", "dtype")
_METHOD = ("method", "transfers", "only")
_WAY = ("method", "transfers", "chunk_size", "pool_tensors", "pool_mib", "only")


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
    lines = []
    for workload in residents | picked:
        resident = residents.get(workload)
        lines.append(
            workload + (f": resident takes {_cost(resident, None)}" if resident else ": no resident run")
        )
        lines += [f"  {_axes(row, _WAY)}: {_cost(row, resident)}" for row in picked[workload]]
    if all(row["peak_mib"] is None for row in rows):
        lines.append("This ran on a CPU, where nothing overlaps and there is no GPU memory to save.")
    return "\n".join(lines)


def _cost(row: Row, resident: Row | None) -> str:
    text = f"{row['time_ms']:,.1f} ms"
    if row.get("verdict"):
        text += f" ({1 / row['speedup']:.2f}× the time: {row['verdict']})"
    if row["peak_mib"] is not None:
        text += f", {row['peak_mib']:,.0f} MiB"
        if resident:
            saved = 1 - row["peak_mib"] / resident["peak_mib"]
            text += f" ({abs(saved):.1%} {'less' if saved >= 0 else 'more'})"
    return text


def _axes(row: Row, names: tuple[str, ...]) -> str:
    return " ".join(f"{name}={row[name]}" for name in names if row[name] is not None)
