"""What does compressing the KV cache gain and lose at a model's whole context? See docs/studies/kv.md."""

from orchestrator import Sweep, grid, plot
from tasks.kv import derive, kv, summary

# The longest prompt and its output fill Mistral's 32,768 positions. A retrieval task's question and answer
# fit where the output does. Uncompressed, 24 such prompts need 96 GiB.
full = grid(
    model=["random:mistral-7b"],
    method=["none", "fp8", "streaming_llm", "expected_attention"],
    batch_size=[1, 8, 24],
    input_len=[8192, 16384, 32640],
    output_len=[128],
    compression_factor=[4],
)
quick = grid(
    model=["HuggingFaceTB/SmolLM2-135M-Instruct"],
    method=["none", "streaming_llm"],
    batch_size=[1],
    input_len=[768],
    output_len=[8],
    compression_factor=[4],
    quality_prompts=[1],
)

sweep = Sweep(
    kv,
    full,
    quick=quick,
    needs_gpu=True,
    baseline={"method": "none"},
    maximize="overall_throughput",
    require="model_weights==random or quality_kept>=0.9",
    show=["time_to_first_token_ms", "time_per_token_ms", "memory_peak_gb", "quality_kept"],
    costs={"quality_kept": "higher", "kl_divergence": "lower", "memory_peak_gb": "lower"},
    units={
        **dict.fromkeys(["overall_throughput", "prefill_throughput", "decode_throughput"], "tokens/s"),
        **dict.fromkeys(["time_to_first_token_ms", "time_per_token_ms"], "ms"),
        "memory_peak_gb": "GiB",
        "kl_divergence": "nats",
    },
    plots=[
        plot.beside(
            plot.curves("time_to_first_token_ms", x="input_len"),
            plot.curves("time_per_token_ms", x="input_len"),
            plot.curves("memory_peak_gb", x="input_len"),
            each="batch_size",
            title="What compression costs and saves as prompts grow",
        )
    ],
    derive=derive,
    summary=summary,
)

if __name__ == "__main__":
    sweep.main()
