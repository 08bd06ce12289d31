"""One config of the study, and its checks that need no model. The driver imports this: no torch here."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

from tasks.common.dtypes import long_name
from tasks.common.model_names import refuse_mistyped_shape, stored_name
from tasks.kv.methods.spec import parse
from tasks.kv.models.shapes import SHAPES
from tasks.kv.plugins import absolute, anchored, is_import_path

ENGINES = {
    "transformers": "tasks.kv.engines.stock:TransformersEngine",
    "tuned": "tasks.kv.engines.tuned:TunedEngine",
}
# One new token comes from prefill alone, and would leave no decoding to time.
_LEAST = {
    "batch_size": 1,
    "input_len": 2,
    "output_len": 2,
    "num_images": 0,
    "passes": 1,
    "quality_prompts": 0,
}


@dataclass(frozen=True)
class Config:
    """The arguments of `tasks.kv.kv`, which documents them and holds their defaults."""

    model: str
    method: str
    batch_size: int
    input_len: int
    output_len: int
    num_images: int
    compression_factor: float | None
    kv_budget: int | None
    compression_mode: str
    checkpoint: str | None
    engine: str
    dtype: str
    prompts: str | None
    passes: int | None
    quality_prompts: int


def normalize(axes: dict[str, Any]) -> dict[str, Any]:
    """Check a config, and blank the axes that its method ignores, so that equal work runs once."""
    config = Config(**axes)
    for name, least in _LEAST.items():
        if axes[name] is not None and axes[name] < least:
            raise ValueError(f"{name} must be at least {least}, not {axes[name]}")
    if config.engine != "auto" and config.engine not in ENGINES and not is_import_path(config.engine):
        raise ValueError(f"unknown engine {config.engine!r}: use auto, {', '.join(ENGINES)} or module:Class")
    spec = parse(config.method)
    press = (spec.press or spec).name
    factor, budget = (
        _budget(config, whole=press in ("mlp", "mean_pool")) if spec.takes_budget else (None, None)
    )
    # A pool has one format, so only a press can be left out.
    is_modeless = spec.name == "none" or (config.compression_mode == "lazy" and not spec.press)
    model = stored_name(config.model, SHAPES, follow_links=False)
    refuse_mistyped_shape(model, SHAPES)
    if shape := SHAPES.get(model):
        limit = shape.get("text_config", shape)["max_position_embeddings"]
        check_length(config.model, limit, config.input_len, 0, config.output_len)
    config = replace(
        config,
        model=model,
        method=repr(replace(spec, name=anchored(spec.name))),
        compression_factor=1.0 if spec.name == "none" else factor,
        kv_budget=budget,
        compression_mode="sync" if is_modeless else config.compression_mode,
        checkpoint=absolute(config.checkpoint) if config.checkpoint and press == "mlp" else None,
        engine=anchored(config.engine),
        dtype=long_name(config.dtype),
        prompts=absolute(config.prompts) if config.prompts else None,
    )
    return asdict(config)


def check_length(model: str, limit: int, input_len: int, image_tokens: int, output_len: int) -> None:
    if (total := input_len + image_tokens + output_len) > limit:
        images = f" + {image_tokens} image tokens" if image_tokens else ""
        raise ValueError(
            f"{model} attends to at most {limit} tokens, but input_len {input_len}{images}"
            f" + output_len {output_len} is {total}"
        )


def _budget(config: Config, whole: bool) -> tuple[float | None, int | None]:
    factor = config.compression_factor
    if config.kv_budget is not None:
        if config.kv_budget < 1:
            raise ValueError(f"kv_budget must be at least 1 token, not {config.kv_budget}")
        return None, config.kv_budget
    if factor is None:
        raise ValueError(f"method {config.method} needs a compression_factor or a kv_budget")
    if not 1 <= factor < math.inf:
        raise ValueError(f"compression_factor is original / kept, so at least 1, not {factor}; 5 removes 80%")
    if whole and factor != int(factor):
        raise ValueError(
            f"{config.method} merges whole tokens: compression_factor {factor} is not an integer"
        )
    return float(factor), None
