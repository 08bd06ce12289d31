"""Units: converting times, sizes and a few rates, and printing them beside names."""

import re
from collections.abc import Mapping
from fractions import Fraction

from orchestrator.model.columns import TELEMETRY, TFLOPS

TIMES = {
    Fraction(1, 10**9): "ns nsec nsecs nanosecond nanoseconds",
    Fraction(1, 10**6): "us \N{MICRO SIGN}s \N{GREEK SMALL LETTER MU}s usec usecs microsecond microseconds",
    Fraction(1, 10**3): "ms msec msecs millisecond milliseconds",
    Fraction(1): "s sec secs second seconds",
    Fraction(60): "min mins minute minutes",
    Fraction(3600): "h hour hours",
}
TIME_WORDS = ("time", "latency", "duration", "elapsed", "runtime")  # at the end of a name
RATE = re.compile(r"(/|(^|_| )per(_| ))(s|sec|second)$|(throughput|goodput|flops|(^|_)[fqrt]ps)$")
DECIMAL = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "P": 10**15}
BINARY = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
PREFIXES = {
    "B": DECIMAL | BINARY,
    "B/s": DECIMAL | BINARY,
    "Hz": DECIMAL,
    "FLOP/s": DECIMAL,
}
PER_ITERATION = "s/it"  # a progress bar changes to this from it/s when it is slow


def known_units() -> dict[str, tuple[str, Fraction]]:
    """Return each spelling's base unit, and how many of those it is."""
    found = {name: ("s", size) for size, names in TIMES.items() for name in names.split()}
    for base, prefixes in PREFIXES.items():
        found |= {prefix + base: (base, Fraction(size)) for prefix, size in prefixes.items()}
    found |= {f"{prefix}FLOPS": ("FLOP/s", Fraction(size)) for prefix, size in DECIMAL.items()}
    return found | {"bytes": found["B"], "it/s": ("it/s", Fraction(1)), PER_ITERATION: ("it/s", Fraction(1))}


UNITS = known_units()
# The endings of a metric's name that give its unit.
ENDINGS = {"ns": "ns", "us": "us", "ms": "ms", "s": "s", "kib": "KiB", "mib": "MiB", "gib": "GiB"} | {
    "kb": "kB",
    "mb": "MB",
    "gb": "GB",
    "gflops": "GFLOP/s",
    "tflops": "TFLOP/s",
}


OF_TELEMETRY = {name: "GiB" for name in TELEMETRY if name.endswith("_gb")}
OF_TELEMETRY |= {"gpu__energy_j": "J", "gpu__temperature_c": "°C"}


def is_time(metric: str, unit: str | None) -> bool:
    """Return whether a metric is a duration: by its unit, or without one by its name."""
    if unit:
        return can_convert(unit, "s")
    words = re.split(r"[\W_]+", metric.lower())
    is_rate = words[-2:-1] == ["per"] or "/" in metric
    return not is_rate and (
        (can_convert(words[-1], "s") and words[-1] not in ("min", "h")) or words[-1] in TIME_WORDS
    )


def is_rate(metric: str, unit: str | None) -> bool:
    """Return whether a metric is an amount for each second: by its unit, or without one by its name."""
    return bool(RATE.search((unit or metric).lower()))


def can_convert(unit: str, wanted: str) -> bool:
    return unit == wanted or (unit in UNITS and wanted in UNITS and UNITS[unit][0] == UNITS[wanted][0])


def convert(value: float, unit: str, wanted: str) -> float:
    """Return a value in another unit. It gains no digits, since they tell a verdict how it was rounded."""
    if unit == wanted:
        return value
    if PER_ITERATION in (unit, wanted):
        return 1 / value if value else float("inf")
    factor = UNITS[unit][1] / UNITS[wanted][1]
    try:
        return float(Fraction(str(value)) * factor)
    except (ValueError, OverflowError):  # it is not finite
        return value * float(factor)


def unit_for(metric: str, printed: str) -> str:
    """Return the unit to keep a metric in: the one that its name ends in, or else the base unit."""
    named = ENDINGS.get(metric.rpartition("_")[2].lower())
    if named and can_convert(printed, named):
        return named
    return UNITS[printed][0] if printed in UNITS else printed


def time_unit(metric: str, units: Mapping[str, str]) -> str | None:
    """Return a metric's unit, if it is known to be one of time."""
    unit = units.get(metric) or ENDINGS.get(metric.rpartition("_")[2])
    return unit if unit and can_convert(unit, "s") and is_time(metric, units.get(metric)) else None


def declared_unit(name: str, units: Mapping[str, str]) -> str | None:
    return units.get(name) or OF_TELEMETRY.get(name) or ("TFLOP/s" if name.endswith(TFLOPS) else None)


def unit_of(name: str, units: Mapping[str, str]) -> str | None:
    """Return a column's declared unit, or else the one that its name ends in, for where a label hides it."""
    if unit := declared_unit(name, units):
        return unit
    match re.split("_+", name.lower()):
        case [*_, amount, "per", each]:
            return f"{ENDINGS.get(amount, amount)}/{ENDINGS.get(each, each)}"
        case words:
            return ENDINGS.get(words[-1])


def unit_to_print(name: str, units: Mapping[str, str]) -> str | None:
    """Return a column's unit, unless its name ends in it, as `time_ms` and `tokens_per_s` do."""
    unit = declared_unit(name, units)
    is_said = unit and f"_{name.lower()}".endswith("_" + unit.lower().replace("/", "_per_"))
    return None if is_said else unit


def with_unit(name: str, units: Mapping[str, str]) -> str:
    unit = unit_to_print(name, units)
    return f"{name} ({unit})" if unit else name
