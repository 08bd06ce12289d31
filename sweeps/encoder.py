"""Which batch size, precision and compile mode should I deploy? See docs/studies/encoder.md."""

from orchestrator import Sweep, grid, plot
from tasks.encoder import encoder, summary

sweep = Sweep(
    encoder,
    grid(
        model=["random:modernbert-base"],
        seq_len=[128, 512],
        batch_size=[8, 32, 64, 128],
        dtype=["bf16", "fp32"],
        mode=["eager", "compile", "cuda_graph", "compile_cuda_graph"],
    ),
    quick=grid(
        model=["cross-encoder/ms-marco-MiniLM-L6-v2"],
        seq_len=[32],
        batch_size=[1, 8],
        dtype=["bf16", "fp32"],
        seconds=[0.3],
    ),
    needs_gpu=True,
    baseline={"mode": "eager"},
    maximize="tokens_per_s",
    show=["samples_per_s", "p99_ms", "memory_peak_gb", "logits_relative_error", "compiled"],
    costs={"logits_relative_error": "lower", "p99_ms": "lower", "memory_peak_gb": "lower"},
    units={
        "tokens_per_s": "tokens/s",
        "samples_per_s": "samples/s",
        "p99_ms": "ms",
        "memory_peak_gb": "GiB",
        "memory_reserved_gb": "GiB",
    },
    labels={
        "tokens_per_s": "throughput",
        "p99_ms": "p99 latency",
        "memory_peak_gb": "peak memory",
        "batch_size": "batch {}",
        "seq_len": "{}-token texts",
    },
    plots=[
        plot.pareto(minimize=limit, maximize="tokens_per_s", by=["mode", "dtype"], each=["model", "seq_len"])
        for limit in ("p99_ms", "memory_peak_gb")
    ],
    summary=summary,
)

if __name__ == "__main__":
    sweep.main()
