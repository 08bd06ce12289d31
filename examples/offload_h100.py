"""A cut of sweeps/offload.py that takes a few minutes: the 128K layer, and one pool size for a model.

python examples/offload_h100.py --repeats 3
"""

from orchestrator import Sweep, grid, zipped
from tasks.offload.study import offload, summary

QWEN = "random:qwen2.5-0.5b"

layer = grid(workload=["linear"], seq_len=[131072]) * zipped(
    method=["resident", "concatenate", "stream", "stream"],
    transfers=[None, None, "blocking", "async"],
    chunk_size=[None, 4096, 512, 512],
)
model = grid(workload=[QWEN], seq_len=[2048]) * (
    grid(method=["resident", "pool"], transfers=["blocking", "async"], pool_mib=[57])
    + grid(method=["pool"], only=["down_proj"], pool_tensors=[2])
)

sweep = Sweep(
    offload,
    layer + model,
    needs_gpu=True,
    baseline={"method": "resident"},
    minimize="time_ms",
    show=["peak_mib", "predicted_mib", "relative_error"],
    costs={"peak_mib": "lower", "relative_error": "lower"},
    units={"time_ms": "ms", "peak_mib": "MiB", "predicted_mib": "MiB"},
    labels={"peak_mib": "peak memory"},
    summary=summary,
)

if __name__ == "__main__":
    sweep.main()
