import random

from orchestrator import Sweep, grid

TIMES = {"old": 20.0, "new": 10.0, "twin": 20.0}


def work(method: str, size: int) -> dict[str, float]:
    if method == "twin" and size == 2:
        raise ValueError("twin has no size 2")
    return {"ms": TIMES[method] * size * random.uniform(0.999, 1.001)}


sweep = Sweep(work, grid(method=list(TIMES), size=[1, 2]), baseline={"method": "old"}, minimize="ms")

if __name__ == "__main__":
    sweep.main()
