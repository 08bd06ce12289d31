"""When does compressing the KV cache pay, and when does it hurt? See docs/studies/kv.md."""

from orchestrator import Sweep, grid, plot
from tasks.kv import derive, kv, summary

methods = grid(method=["none", "streaming_llm", "knorm", "random", "mlp"], compression_mode=["sync"]) + grid(
    method=["streaming_llm", "mlp"], compression_mode=["async"]
)
full = methods * grid(
    model=["random:llava-1.5-7b"],
    batch_size=[1, 8, 32, 64, 128],
    input_len=[256, 512, 1024, 2048],
    output_len=[64],
    compression_factor=[5],
)
# On a CPU, FP8 saves memory at the cost of speed. Dropping half of the tokens wins some of that back, and
# loses answers. Many short prompts make the cache large enough to matter, and keep measuring quality short.
quick = grid(
    model=["HuggingFaceTB/SmolLM2-135M-Instruct"],
    method=["none", "fp8", "fp8(press=streaming_llm)"],
    batch_size=[10],
    input_len=[128],
    output_len=[10],
    compression_factor=[2],
    quality_prompts=[1],
)

sweep = Sweep(
    kv,
    full,
    quick=quick,
    needs_gpu=True,
    baseline={"method": "none"},
    maximize="overall_throughput",
    quick_minimize="time_per_token_ms",  # on a CPU, a prefill that all methods share hides the rest
    require="model_weights==random or quality_kept>=0.9",
    show=["time_to_first_token_ms", "time_per_token_ms", "memory_peak_gb", "cache_mib", "kl_divergence"],
    costs={
        "quality_kept": "higher",
        "kl_divergence": "lower",
        "passkey_accuracy": "higher",
        "memory_peak_gb": "lower",
        "cache_mib": "lower",
        "time_to_first_token_ms": "lower",
    },
    units={
        **dict.fromkeys(["overall_throughput", "prefill_throughput", "decode_throughput"], "tokens/s"),
        **dict.fromkeys(["time_to_first_token_ms", "time_per_token_ms"], "ms"),
        "memory_peak_gb": "GiB",
        "cache_mib": "MiB",
        "kl_divergence": "nats",
    },
    labels={
        **dict.fromkeys(["method", "compression_mode"], "{}"),
        "batch_size": "batch {}",
        "input_len": "{}-token prompts",
        "overall_throughput": "throughput",
        "time_per_token_ms": "time per token",
        "time_to_first_token_ms": "time to first token",
        "memory_peak_gb": "peak memory",
        "cache_mib": "cache size",
    },
    plots=[
        plot.beside(
            plot.curves("time_to_first_token_ms", x="batch_size"),
            plot.curves("time_per_token_ms", x="batch_size"),
            plot.curves("memory_peak_gb", x="batch_size"),
            each="input_len",
            title="What compression costs and saves",
        )
    ],
    derive=derive,
    summary=summary,
)

if __name__ == "__main__":
    sweep.main()
