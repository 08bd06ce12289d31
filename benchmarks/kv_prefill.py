"""The tuned engine's prefill beside its limit and beside transformers' forward pass. Needs an 80 GB GPU.

    python -m benchmarks.kv_prefill [MODEL [IMAGES]]

With IMAGES in each prompt, the prefill includes the vision tower, which the limit does not.
The limit is the model's matrix products and its attention, back to back in one CUDA graph, with the weights
in whichever layout is quicker.
"""

import sys
from functools import partial

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from orchestrator import measure
from tasks.common.graph import Graph
from tasks.kv.engines.tuned import TunedEngine
from tasks.kv.models.source import Source, locate
from tasks.kv.prompts.batch import Prompts
from tasks.kv.prompts.maker import PromptMaker

TARGETS = {(1, 256): 1.3, (1, 3584): 1.15, (8, 2048): 1.15, (3, 1000): None, (32, 512): None}


def limit_ms(engine: TunedEngine, source: Source, rows: int, tokens: int) -> float:
    decoder, config, like = engine.decoder, source.text_config, engine.model.lm.lm_head.weight
    first = decoder.layers[0]
    weights = [
        decoder.qkv[0][0],
        first.self_attn.o_proj.weight,
        decoder.gate_up[0][0],
        first.mlp.down_proj.weight,
    ]
    inputs = [like.new_empty(rows * tokens, weight.shape[1]).normal_() for weight in weights]
    heads = (config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads)
    q, k, v = (like.new_empty(rows, count, tokens, source.head_dim).normal_() for count in heads)

    def layers(matrices: list[torch.Tensor]) -> torch.Tensor:
        for _ in decoder.layers:
            for x, matrix in zip(inputs, matrices, strict=True):
                F.linear(x, matrix)
            attended = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return attended

    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        layouts = (weights, [weight.contiguous() for weight in weights])
        return min(measure.time(Graph(partial(layers, matrices)), max_seconds=0.5) for matrices in layouts)


def prefill(engine: TunedEngine, prompts: Prompts, is_fused: bool) -> tuple[float, float]:
    """Return the milliseconds and the peak GiB."""

    def run() -> torch.Tensor:
        engine.begin(prompts, 1, None)
        if is_fused:
            return engine.prefill()
        engine.job.read = engine.model.read
        return engine.job.run()

    run()
    if is_fused:
        engine.finish_warm_up()
    torch.cuda.reset_peak_memory_stats()
    ms = measure.time(run, max_seconds=0.5)
    return ms, (torch.cuda.max_memory_allocated() + engine.graph_bytes()) / 2**30


@torch.no_grad()
def main(model: str = "random:llama-7b", images: str = "0") -> int:
    if not torch.cuda.is_available():
        sys.exit(__doc__)
    source, missed = locate(model), 0
    engine = TunedEngine(source, torch.bfloat16, "cuda")
    print(torch.cuda.get_device_name())
    for (rows, tokens), target in TARGETS.items():
        prompts = PromptMaker(source, tokens, int(images), None, "cuda").batch(rows)
        limit = limit_ms(engine, source, rows, prompts.tokens)
        (peer_ms, peer_gib), (ms, gib) = (prefill(engine, prompts, is_fused) for is_fused in (False, True))
        print(
            f"{rows} × {tokens}: {ms:.1f} ms and {gib:.2f} GiB, {ms / limit:.3f}× the limit, {limit:.1f} ms "
            f"(target: {target}); transformers {peer_ms:.1f} ms and {peer_gib:.2f} GiB",
            flush=True,
        )
        missed += bool(target and not prompts.image_tokens and ms > target * limit)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
