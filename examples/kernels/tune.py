"""Tunes matmul.py for four shapes, among 1,280 configs for each. Torch's product is the baseline.

raysweep run examples/kernels/tune.py --tune 300
"""

from typing import Any

from orchestrator import Sweep, grid, measure, task


def inputs(shape: str) -> tuple[Any, ...]:
    import torch  # here, so that the driver need not wait for it

    m, n, k = map(int, shape.split("x"))
    return tuple(torch.randn(*size, device=measure.device()).half() for size in ((m, k), (k, n)))


@task(preload=["torch", "matmul"])
def product(shape: str, impl: str, **knobs: int) -> dict[str, float]:
    import torch
    from matmul import matmul

    kernel = torch.matmul if impl == "torch" else lambda a, b: matmul(a, b, **knobs)
    return {"ms": measure.time(kernel, inputs=lambda: inputs(shape), mode="kernel", max_seconds=0.1)}


KNOBS = grid(
    BM=[16, 32, 64, 128, 256],
    BN=[32, 64, 128, 256],
    BK=[32, 64, 128, 256],
    GROUP=[1, 8],
    num_warps=[4, 8],
    num_stages=[2, 3, 4, 5],
)
SHAPES = grid(shape=["16x4096x4096", "256x4096x4096", "1024x14336x4096", "4096x4096x4096"])

sweep = Sweep(
    product,
    SHAPES * (grid(impl=["torch"]) + grid(impl=["triton"]) * KNOBS),
    baseline={"impl": "torch"},
    each=["shape"],
    minimize="ms",
    needs_gpu=True,
)

if __name__ == "__main__":
    sweep.main()
