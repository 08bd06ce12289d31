"""Which column names belong to the engine."""

from collections.abc import Container

RESERVED = frozenset({"status", "error", "repeats", "speedup", "verdict"})


def is_engines(name: str) -> bool:
    return name in RESERVED or "__" in name


def metric_column(name: str, axes: Container[str]) -> str:
    return f"metric__{name}" if is_engines(name) or name in axes else name


def is_metric(column: str, axes: Container[str]) -> bool:
    if column.startswith("metric__"):
        return not column.endswith(("__low", "__high"))
    return not is_engines(column) and column not in axes
