"""What does offloading really save, and cost? See docs/studies/offload.md."""

from orchestrator import Sweep, grid, plot
from tasks.offload.study import applies, offload, summary

QWEN, SMOL = "random:qwen2.5-0.5b", "HuggingFaceTB/SmolLM2-135M-Instruct"

# An axis that a method does not read is blanked, so `resident` runs once for each workload.
chunking = grid(method=["resident", "concatenate", "chunked", "stream"], transfers=["blocking", "async"])
pooling = grid(method=["resident", "pool"], transfers=["blocking", "async"])

full = chunking * grid(
    workload=["linear"],
    out_features=[12244, 12288],
    seq_len=[4096, 16384, 65536, 131072],
    chunk_size=[512, 1024, 4096],
) + pooling * (
    grid(workload=["mlp"], seq_len=[4096], pool_tensors=[2, 4, 8, 16])
    + grid(workload=[QWEN], seq_len=[2048], pool_mib=[28, 57, 228, 1024])
    + grid(workload=[QWEN], seq_len=[2048], only=["down_proj"], pool_tensors=[1, 2, 24])
    + grid(workload=[SMOL], seq_len=[2048], pool_mib=[7, 14, 56, 512])
)
quick = grid(dtype=["fp32"]) * (
    grid(workload=["linear"], method=["resident", "chunked", "stream"], seq_len=[2048])
    * grid(in_features=[256], out_features=[765])
    + grid(workload=[SMOL], method=["resident", "pool"], seq_len=[8], pool_mib=[28])
)

sweep = Sweep(
    offload,
    full.where(applies),
    quick=quick.where(applies),
    needs_gpu=True,
    baseline={"method": "resident"},
    minimize="time_ms",
    show=["peak_mib", "predicted_mib", "relative_error"],
    costs={"peak_mib": "lower", "relative_error": "lower"},
    units={"time_ms": "ms", "peak_mib": "MiB", "predicted_mib": "MiB"},
    labels={"peak_mib": "peak memory"},
    plots=[plot.curves("peak_mib", x="seq_len", only={"workload": "linear"})],
    summary=summary,
)

if __name__ == "__main__":
    sweep.main()
