import random

from orchestrator import Sweep, grid

MS = {16: 30.0, 32: 20.0, 64: 12.0, 128: 10.0, 256: 8.0}


def work(block: int) -> dict[str, float]:
    return {"ms": MS[block] * random.uniform(0.995, 1.005), "memory_gb": block / 32}


def derive(row):
    return {"calls_per_s": 1e3 / row["ms"] if row.get("ms") else None}


sweep = Sweep(
    work,
    grid(block=list(MS)),
    minimize="ms",
    require="memory_gb<6",
    costs={"memory_gb": "lower"},
    derive=derive,
)
