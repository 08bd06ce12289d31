"""The server's command line. It needs no torch, so a mistake is reported at once."""

import argparse
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from tasks.common.dtypes import Dtype
from tasks.kv.config import Config, normalize
from tasks.kv.study import kv


@dataclass(frozen=True)
class Settings:
    config: Config  # of the KV study: the model, the method, and the prompts on which quality is measured
    port: int = 0
    pool_gib: float | None = None
    max_batch: int = 512
    max_tokens: int | None = None
    prefill_chunk: int = 1200  # about 30 ms of a 7B model on an H100


def parse(argv: Sequence[str] | None = None) -> Settings:
    defaults = {name: parameter.default for name, parameter in inspect.signature(kv).parameters.items()}
    parser = _parser()
    parser.set_defaults(**defaults | {"engine": "tuned", "quality_prompts": 0})
    axes = vars(parser.parse_args(argv))
    own = {name: axes.pop(name) for name in ("port", "pool_gib", "max_batch", "max_tokens")}
    chunk = axes.pop("prefill_chunk")
    try:
        if chunk < 0:
            raise ValueError(f"--prefill-chunk must be at least 0, not {chunk}")
        for name, value in own.items():
            if value is not None and not value > 0:
                raise ValueError(f"--{name.replace('_', '-')} must be above 0, not {value}")
        return Settings(Config(**normalize(axes)), **own, prefill_chunk=chunk)
    except ValueError as error:
        parser.exit(2, f"error: {error}\n")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m tasks.kv.serving",
        description="Serve OpenAI's chat and completions protocols on 127.0.0.1, with a compressed KV cache.",
    )
    add = parser.add_argument
    add("--port", type=int, required=True)
    add(
        "--pool-gib", type=float, help="the cache's size; by default all that the GPU has left, or 1 on a CPU"
    )
    add("--max-batch", type=int, default=Settings.max_batch, help="the most requests that decode at once")
    add("--max-tokens", type=int, help="in a prompt and its answer; by default the model's context")
    add(
        "--prefill-chunk",
        type=int,
        default=Settings.prefill_chunk,
        help="tokens of prefill between two decode steps, and of short prompts in one pass; 0 turns both off",
    )
    add = parser.add_argument_group("as the axes of the KV study").add_argument
    add("--model", required=True)
    add("--method")
    add("--compression-factor", type=float)
    add("--kv-budget", type=int)
    add(
        "--compression-mode",
        choices=["sync", "async", "lazy"],
        help="lazy presses only when the pool runs short",
    )
    add("--checkpoint")
    add("--dtype", choices=["auto", *get_args(Dtype)])
    add = parser.add_argument_group("quality, which is measured before the server is ready").add_argument
    add("--quality-prompts", type=int, help="0, the default, skips it")
    add("--input-len", type=int)
    add("--output-len", type=int)
    add(
        "--num-images", type=int, help="in each of those prompts; with any, mlp loads its networks for images"
    )
    return parser
