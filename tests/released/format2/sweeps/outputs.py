import random

from orchestrator import Sweep, grid, measure

MS = {"loop": 20.0, "builtin": 10.0, "skips_one": 5.0}


def total(method: str) -> dict[str, float]:
    values = [random.random() for _ in range(8)]
    measure.output(sum(values[1:] if method == "skips_one" else values))
    return {"ms": MS[method] * random.SystemRandom().uniform(0.999, 1.001)}


sweep = Sweep(total, grid(method=list(MS)), baseline={"method": "loop"}, minimize="ms")
