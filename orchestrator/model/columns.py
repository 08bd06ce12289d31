"""Which column names belong to the engine."""

from collections.abc import Container
from typing import Any

Row = dict[str, Any]  # of a table, by column name

RESERVED = frozenset({"status", "error", "repeats", "speedup", "verdict"})
PROCESS = "trial__process"  # shared by the rows of trials.parquet that came from one process
CODE = "trial__code"  # the digest of what all configs of a recipe share
PACKAGES = "trial__packages"  # what was installed for the config
GPU_LINKS = "gpu__links"  # what joined the GPUs of a trial that had several on a node
UNCHECKED_TIMINGS = "trial__unchecked_timings"  # the names of its `measure.time`s that had no inputs
BUSY_CORES = "other work kept its CPU cores busy"  # one of a trial's warnings
LANES = "trial__lanes"  # how many processes shared the slot, with a screening that ran side by side
LIMIT = "trial__limit_s"  # of a screening, if `--tune` has lowered it
ELAPSED = "trial__elapsed_s"  # how long the sweep had run when the trial ended, over all its starts
PROVENANCE = ("trial__device", "trial__start", "gpu__name", "cpu__name")  # where a config ran
# Measured for every trial, and averaged into the results like a task's own metrics.
TELEMETRY = (
    "trial__task_s",
    "trial__wall_s",
    "host__memory_peak_gb",
    "gpu__memory_peak_gb",
    "gpu__framework_peak_gb",
    "gpu__energy_j",
    "gpu__sm_clock_mhz",
    "gpu__memory_clock_mhz",
    "gpu__temperature_c",
)
SERVER_URL = "server__url"  # of a server that raysweep did not start
SETUP_START = "server__start_s"  # averaged in the same way, where there is a set-up
SETUP_WAIT = "server__wait_s"  # how long this trial waited for a start or a reset of it
# The endings of the metrics that `flops=` and `bytes=` add to a timing's name.
TFLOPS, GB_PER_S, ROOFLINE = RATES = ("__tflops", "__gb_per_s", "__roofline")
TAILS = {"__p95_ms": 95, "__p99_ms": 99}  # the endings of a timing's percentiles
# Where each framework keeps the version of CUDA that it was built for.
CUDA_BUILDS = {"torch-cuda": ("torch.version", "cuda"), "paddle-cuda": ("paddle.version", "cuda_version")}


def is_engines(name: str) -> bool:
    """Return whether the name is reserved for the engine's own columns."""
    return name in RESERVED or "__" in name


def metric_column(name: str, axes: Container[str]) -> str:
    """Return a metric's column, which has a prefix if the engine or an axis has taken its name."""
    return f"metric__{name}" if is_engines(name) or name in axes else name


def is_metric(column: str, axes: Container[str]) -> bool:
    """Return whether a column holds a metric of the task's or the sweep's."""
    if column.startswith("metric__"):
        return not column.endswith(("__low", "__high", "__repeats"))
    return column.endswith(RATES) or (not is_engines(column) and column not in axes)
