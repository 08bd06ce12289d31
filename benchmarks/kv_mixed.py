"""What a smaller KV cache gains when prompts and answers have mixed lengths. Needs an 80 GB GPU.

    python benchmarks/kv_mixed.py --repeats 3

With --quick, a CPU will do.
"""

import shlex
import sys

from orchestrator import Load, Server, Sweep, grid

server = Server(
    f"{shlex.quote(sys.executable)} -m tasks.kv.serving --port {{trial__port}} --model {{model}}"
    " --method {method}"
)
load = Load(
    api="completions",
    concurrency="{users}",
    requests="{requests}",
    input_tokens={"mean": "{prompt}", "stdev": "{prompt}", "max": 3584},
    output_tokens={"mean": "{answer}", "stdev": "{answer}", "max": 500},
    server_metrics="/stats",
)
methods = grid(method=["none", "fp8(press=snapkv)"])
full = grid(model=["random:llama-7b"], prompt=[1800], answer=[200], users=[16, 96], requests=[300])
quick = grid(
    model=["HuggingFaceTB/SmolLM2-135M-Instruct"], prompt=[120], answer=[4], users=[4], requests=[12]
)

sweep = Sweep(
    load,
    full * methods,
    server=server,
    quick=quick * methods,
    needs_gpu=True,
    baseline={"method": "none"},
    show=["ttft_p95_ms", "itl_p99_ms", "most_running", "failed_requests"],
)

if __name__ == "__main__":
    sweep.main()
