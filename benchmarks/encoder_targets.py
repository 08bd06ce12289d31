"""The encoder study beside torch.utils.benchmark, and its modes beside eager, on one GPU.

    python benchmarks/encoder_targets.py [MODE ...]

Targets, for the ModernBERT-base shape in bf16: at 128×512, eager throughput within 2% of the peer's; at
8×128, a mode that is at least 3× as fast as eager. The exit status is 1 if one is missed.
"""

import sys
from collections.abc import Sequence
from statistics import mean

import torch
from torch.utils.benchmark import Timer
from transformers import AutoModelForSequenceClassification

from tasks.encoder import encoder
from tasks.encoder.models import locate

MODEL = "random:modernbert-base"
LARGE, SMALL = (128, 512), (8, 128)
MODES = ("cuda_graph", "compile", "compile_cuda_graph")
ROUNDS = 2


def peer_tokens_per_s(batch_size: int, seq_len: int) -> float:
    """It builds the model and the batch as a user would, without the study's code."""
    with torch.device("cuda"):
        model = AutoModelForSequenceClassification.from_config(
            locate(MODEL).config, dtype=torch.bfloat16
        ).eval()
        tokens = torch.randint(1000, 50000, (batch_size, seq_len))
    names = {"model": model, "tokens": tokens, "mask": torch.ones_like(tokens)}
    with torch.inference_mode():
        model(tokens, names["mask"])
        seconds = Timer("model(tokens, mask)", globals=names).blocked_autorange(min_run_time=2).mean
    return tokens.numel() / seconds


def agreement() -> bool:
    batch_size, seq_len = LARGE
    # In turns, since a GPU slows down as it warms up.
    rounds = [
        (encoder(MODEL, seq_len, batch_size)["tokens_per_s"], peer_tokens_per_s(*LARGE))
        for _ in range(ROUNDS)
    ]
    ours, peer = map(mean, zip(*rounds, strict=True))
    print(f"{batch_size}×{seq_len} eager: {ours:,.0f} tokens/s, torch.utils.benchmark {peer:,.0f}", end=" ")
    print(f"({ours / peer - 1:+.2%}; target: within 2%)")
    return abs(ours / peer - 1) <= 0.02


def speedup(modes: Sequence[str]) -> bool:
    batch_size, seq_len = SMALL
    rates = {}
    for mode in ("eager", *modes):
        row = encoder(MODEL, seq_len, batch_size, mode=mode, seconds=1)  # type: ignore[arg-type]
        rates[mode] = row["tokens_per_s"]
        print(
            f"{batch_size}×{seq_len} {mode}: {rates[mode]:,.0f} tokens/s,",
            f"{rates[mode] / rates['eager']:.2f}× eager,",
            f"p50 {row['p50_ms']:.2f} ms, logits off by {row['logits_relative_error']:.2%}",
        )
    best = max(rates.values()) / rates["eager"]
    print(f"the best mode is {best:.2f}× eager (target: at least 3×)")
    return best >= 3


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    sys.exit(0 if all([agreement(), speedup(sys.argv[1:] or MODES)]) else 1)
