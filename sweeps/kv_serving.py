"""How many requests a second does one GPU serve within its latency limits, with each KV-cache method?"""

import shlex
import sys
from importlib.util import find_spec
from typing import Any

from orchestrator import BadInput, Load, Server, Sweep, grid
from orchestrator.model.installation import install_command
from tasks.kv.retrieval.summary import retrieval_summary

if not find_spec("kvpress"):
    raise BadInput(f"the server runs in this interpreter, which lacks kvpress: {install_command('kv')}")

GOOD_ENOUGH = "(model_weights==random or quality_kept>=0.9)"

server = Server(
    f"{shlex.quote(sys.executable)} -m tasks.kv.serving --port {{trial__port}} --model {{model}}"
    " --method {method} --compression-factor {compression_factor} --compression-mode {compression_mode}"
    " --input-len {input_len} --output-len {output_len} --num-images {num_images}"
    " --quality-prompts {quality_prompts} {flags...}"
)
load = Load(
    rate="search",
    input_tokens="{input_len}",
    output_tokens="{output_len}",
    images="{num_images}",
    requests="{requests}",
    server_metrics=["/stats", "/metrics"],
)
plain = grid(compression_factor=[5], compression_mode=["sync"], num_images=[0], flags=[""])
# Long prompts fill the cache first. With short answers it is prefill that limits every method alike.
workloads = grid(input_len=[3584], output_len=[256, 32])
full = (
    grid(model=["random:llama-7b"], method=["none", "fp8", "snapkv", "fp8(press=snapkv)"])
    * workloads
    * plain
    * grid(requests=[100], quality_prompts=[16])
)
quick = (
    grid(model=["HuggingFaceTB/SmolLM2-135M-Instruct"], method=["none", "fp8(press=snapkv)"])
    * grid(input_len=[144], output_len=[2])
    * plain
    * grid(requests=[20], quality_prompts=[1])
)


def is_distinct(config: dict[str, Any]) -> bool:
    """Without a press, `lazy` would only run `sync` again."""
    return config["compression_mode"] != "lazy" or config["method"] not in ("none", "fp8")


sweep = Sweep(
    load,
    full.where(is_distinct),
    server=server,
    quick=quick.where(is_distinct),
    needs_gpu=True,
    baseline={"method": "none", "compression_mode": "sync"},
    require=f"ttft_p95_ms<2000 and tpot_p95_ms<50 and {GOOD_ENOUGH}",
    quick_require=f"ttft_p95_ms<3000 and tpot_p95_ms<3000 and {GOOD_ENOUGH}",
    show=["ttft_p95_ms", "tpot_p95_ms", "cache_mib_per_request", "most_running", "pressed_share_mean"],
    costs={"quality_kept": "higher", "kl_divergence": "lower", "cache_mib_per_request": "lower"},
    units={"cache_mib_per_request": "MiB", "pool_gib": "GiB", "kl_divergence": "nats"},
    labels={
        **dict.fromkeys(["method", "compression_mode"], "{}"),
        "output_len": "{}-token answers",
        "input_len": "{}-token prompts",
        "capacity_per_s": "capacity",
        "ttft_p95_ms": "TTFT at p95",
        "tpot_p95_ms": "TPOT at p95",
        "cache_mib_per_request": "cache per request",
    },
    summary=retrieval_summary,
)

if __name__ == "__main__":
    sweep.main()
