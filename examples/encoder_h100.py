"""A cut of sweeps/encoder.py that takes a few minutes: a batch bound by Python, and one bound by the GPU.

python examples/encoder_h100.py --repeats 3
"""

from orchestrator import Sweep, grid, zipped
from tasks.encoder import encoder, summary

shapes = zipped(batch_size=[8, 128], seq_len=[128, 512])
modes = grid(model=["random:modernbert-base"], dtype=["bf16"], mode=["eager", "cuda_graph"], seconds=[0.5])

sweep = Sweep(
    encoder,
    shapes * modes,
    needs_gpu=True,
    baseline={"mode": "eager"},
    maximize="tokens_per_s",
    costs={"logits_relative_error": "lower", "p99_ms": "lower", "memory_peak_gb": "lower"},
    units={"tokens_per_s": "tokens/s", "memory_peak_gb": "GiB"},
    labels={
        "tokens_per_s": "throughput",
        "memory_peak_gb": "peak memory",
        "batch_size": "batch {}",
        "seq_len": "{}-token texts",
    },
    summary=summary,
)

if __name__ == "__main__":
    sweep.main()
