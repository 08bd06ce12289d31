"""What reading a 7B checkpoint costs each trial, beside `from_pretrained`. Needs a GPU and 14 GB of disk.

    python benchmarks/kv_loading.py

It saves a random model and a random `mlp` compressor first, so both are in the page cache, as they are for
every trial of a sweep but the first.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # or the imports below would make forking impossible

import safetensors.torch
import torch
from transformers import AutoModelForImageTextToText

import tasks.kv.preload  # noqa: F401
from orchestrator import measure
from tasks.kv import kv
from tasks.kv.methods.checkpoint import fresh_networks
from tasks.kv.models.source import locate

SHAPE = "random:llava-1.5-7b"


def save(folder: str) -> None:
    source = locate(SHAPE)
    with torch.device("cuda"):
        model = AutoModelForImageTextToText.from_config(source.config, dtype=torch.float16)
    model.save_pretrained(folder, max_shard_size="5GB")
    safetensors.torch.save_file(fresh_networks(source, ["text"], 5).state_dict(), f"{folder}/mlp.safetensors")


def from_pretrained(folder: str) -> float:
    torch.zeros(1, device="cuda")  # a trial's load time leaves out CUDA's start too
    with measure.phase("load") as load:
        AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.bfloat16, device_map="cuda")
    return load.ms


def forked(function: Callable[..., Any], **arguments: Any) -> tuple[Any, float]:
    """What `function` returns in a fresh process, and that process's milliseconds."""
    began = time.perf_counter()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        result = pool.submit(function, **arguments).result()
    return result, 1e3 * (time.perf_counter() - began)


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        forked(save, folder=folder)
        axes = {"method": "mlp", "batch_size": 8, "input_len": 2048, "passes": 3}
        row, wall = forked(kv, model=folder, checkpoint=f"{folder}/mlp.safetensors", **axes)
        peer, _ = forked(from_pretrained, folder=folder)
    share = row["load_time_ms"] / wall
    print(f"a trial of mlp at 8 × 2048 takes {wall:.0f} ms")
    print(f"  loading the model: {row['load_time_ms']:.0f} ms, {share:.0%} (from_pretrained: {peer:.0f} ms)")
    print(f"  starting CUDA, making prompts and loading the compressor: {row['setup_time_ms']:.0f} ms")
    return int(share >= 0.5)


if __name__ == "__main__":
    sys.exit(main())
