"""The task. The driver imports this, so the heavy modules are imported inside the functions."""

from typing import Any, Literal

from orchestrator import task
from tasks.common.dtypes import Dtype
from tasks.kv.config import Config, normalize


def prepare(
    model: str,
    method: str,
    input_len: int,
    output_len: int,
    num_images: int,
    compression_factor: float | None,
    kv_budget: int | None,
    checkpoint: str | None,
    engine: str,
    prompts: str | None,
) -> None:
    """Fetch the model, and find what is wrong with a config before any trial starts."""
    axes: dict[str, Any] = dict(locals())
    axes.update(batch_size=1, compression_mode="sync", dtype="auto", passes=1, quality_prompts=0)
    from tasks.kv.trial import check

    check(Config(**axes))


def guess_seconds(config: dict[str, Any]) -> float | None:
    """Return about how long a trial of the 7B shape takes on an H100: a line fitted to the full study."""
    if config["model"] != "random:llava-1.5-7b":
        return None
    generations = 1 if config["passes"] is None else 1 + config["passes"]
    return 1.6 + 2.5e-5 * config["batch_size"] * config["input_len"] * generations


@task(
    preload=["tasks.kv.preload"],
    setup="raysweep[kv]",
    grows=["batch_size", "input_len", "output_len", "num_images"],
    normalize=normalize,
    prepare=prepare,
    seconds=guess_seconds,
)
def kv(
    model: str = "random:llava-1.5-7b",
    method: str = "none",
    batch_size: int = 1,
    input_len: int = 256,
    output_len: int = 64,
    num_images: int = 0,
    compression_factor: float | None = 5.0,
    kv_budget: int | None = None,
    compression_mode: Literal["sync", "async"] = "sync",
    checkpoint: str | None = None,
    engine: str = "auto",
    dtype: Literal["auto", Dtype] = "auto",
    prompts: str | None = None,
    passes: int | None = None,
    quality_prompts: int = 4,
) -> dict[str, Any]:
    """Generate from a batch of prompts with a compressed KV cache; measure time, memory and quality.

    model: a Hugging Face name or a folder; `random:` before either, or before a built-in shape, for
        random weights.
    method: `none`, `mlp`, `mean_pool`, a kvpress press such as `snapkv(window_size=32)`, or an import path.
    input_len: text tokens in each prompt. Image tokens come on top.
    output_len: tokens generated for each prompt, whether or not one is the end token.
    compression_factor: original / kept tokens. kv_budget, the number to keep, overrides it.
    compression_mode: `async` compresses on a second CUDA stream while prefill goes on.
    checkpoint: the weights of `mlp`.
    engine: `tuned`, `transformers` or an import path; `auto` is `tuned` on a GPU.
    dtype: `auto` is bfloat16 on a GPU that has it, float16 on an older one, and float32 on a CPU.
    prompts: a text, CSV or JSONL file; synthetic prompts without one.
    passes: timed generations, after a whole one as warm-up. The row holds the median one. By default the
        warm-up is as short as the engine allows, and there are three, or one if it takes a second or more
        (with CUDA graphs, 0.25 s).
    quality_prompts: prompts for KL divergence, and for each passkey depth. Each retrieval task has four
        times as many cases. 1 skips those tasks, and 0 all of quality.
    """
    config = Config(**normalize(dict(locals())))
    from tasks.kv.trial import run

    return run(config)
