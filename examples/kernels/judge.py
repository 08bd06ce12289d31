"""Judges every file in candidates/ against reference.py. Each has a function `kernel`.

raysweep run examples/kernels/judge.py --format json
"""

import importlib.util
import sys
import types
from collections.abc import Callable
from pathlib import Path

from orchestrator import Sweep, grid, measure, task

HERE = Path(__file__).parent


def kernel_in(file: Path) -> Callable[..., object]:
    """Import a candidate. That happens in its trial, so one that cannot be imported is only a row."""
    module = sys.modules["candidate"] = types.ModuleType("candidate")
    module.__file__ = str(file)
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module.kernel


@task(preload=["reference", "triton"] if importlib.util.find_spec("triton") else ["reference"])
def judge(candidate: str, shape: str) -> dict[str, float]:
    import reference  # here, so that the driver need not wait for torch

    ms = measure.time(
        kernel_in(HERE / candidate),
        inputs=lambda: reference.inputs(shape, measure.device()),
        mode="kernel",
        max_seconds=0.5,
    )
    return {"ms": ms}


sweep = Sweep(
    judge,
    grid(
        candidate=[
            "reference.py",
            *sorted(f"candidates/{file.name}" for file in HERE.glob("candidates/*.py")),
        ],
        shape=["256x4096", "2048x1024"],
    ),
    baseline={"candidate": "reference.py"},
    each=["shape"],
    minimize="ms",
)

if __name__ == "__main__":
    sweep.main()
