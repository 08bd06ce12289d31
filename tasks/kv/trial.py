"""One trial: load the model, warm up, time one or more generations, then measure quality."""

from typing import Any

import torch

from orchestrator import Unsupported, measure
from tasks.common.precision import torch_dtype
from tasks.kv import memory
from tasks.kv.config import ENGINES, Config
from tasks.kv.engines.base import Engine
from tasks.kv.generation import Timing, time_generation, warm_up
from tasks.kv.methods.compressor import Compressor, build_compressor, check_supported
from tasks.kv.methods.table import Trait
from tasks.kv.models.source import Source, locate
from tasks.kv.plugins import resolve
from tasks.kv.prompts.maker import PromptMaker
from tasks.kv.quality import measure_quality

USUAL_PASSES = 3
# Passes this long differ far less from each other than trials do, so a second one would change no verdict.
LONG_PASS_MS = 1000
GRAPHS_ARE_STEADIER = 4  # so many times, as the host has no part in their time
# A GPU that has waited so long, as for kernels to compile, runs faster until it meets its power limit again.
RESTED_MS = 600


def check(config: Config) -> None:
    """All of a trial's set-up that can fail for bad input, without the model's weights or a GPU."""
    source, maker = _inputs(config, "cpu")
    build_compressor(config, source, maker.batch(1), torch.float32)
    _engine(config, "cpu")


def run(config: Config) -> dict[str, Any]:
    measure.warmed_up()
    device = measure.device()
    with measure.phase("setup") as setup:
        dtype = torch_dtype(config.dtype, device)
        source, maker = _inputs(config, device)
        prompts = maker.batch(config.batch_size)
        compressor = build_compressor(config, source, prompts, dtype)
        if compressor:
            check_supported(compressor, config, source, device)
    with measure.phase("load") as load:
        engine_name, engine_class = _engine(config, device)
        if compressor and compressor.fp8 and not engine_class.stores_fp8:
            raise Unsupported(f"engine {engine_name} has no FP8 cache")
        engine = engine_class(source, dtype, device)
    warmups = [warm_up(engine, prompts, config.output_len, compressor, whole=config.passes is not None)]
    if config.passes is None and warmups[0].ready_ms > RESTED_MS:
        warmups.append(warm_up(engine, prompts, config.output_len, compressor, whole=True))
    memory.reset_peak(device)
    timings = [time_generation(engine, prompts, config.output_len, compressor)]
    for _ in range(_passes(config, engine, timings[0]) - 1):
        timings.append(time_generation(engine, prompts, config.output_len, compressor))
    peak, replays_prefill = memory.peak_gib(device) + engine.graph_bytes() / 2**30, engine.replays_prefill
    with measure.phase("quality") as checking:
        quality = measure_quality(engine, maker, compressor, config)
    # One whole pass rather than a median of each part, so that the parts add up.
    median = sorted(timings, key=lambda timing: timing.total_ms)[(len(timings) - 1) // 2]
    return {
        **_speed(median, config, prompts.tokens, compressor),
        "image_tokens": prompts.image_tokens,
        "distinct_prompts": len(set(map(tuple, prompts.ids.tolist()))),
        "original_kv_len": int(median.original.tokens),
        "compressed_kv_len": float(median.compressed.tokens),
        "actual_compression_ratio": median.original.tokens / median.compressed.tokens,
        "original_cache_bytes": median.original.bytes,
        "compressed_cache_bytes": median.compressed.bytes,
        "final_cache_bytes": median.final.bytes,
        "cache_mib": median.final.bytes / 2**20,
        "memory_peak_gb": peak,
        **quality,
        "model_weights": "random" if source.random else "pretrained",
        "model_revision": source.revision,
        "compressor_weights": compressor.weights if compressor else None,
        "press_used": compressor.implementation if compressor else None,
        "engine_used": engine_name,
        "fused_prefill": engine.fuses_prefill(compressor),
        "cuda_graph": engine.cuda_graph,
        "prefill_graph": replays_prefill,
        "dtype_used": str(dtype).removeprefix("torch."),
        "prefill_attention": "eager" if compressor and Trait.EAGER in compressor.traits else "sdpa",
        "timed_passes": len(timings),
        "setup_time_ms": setup.ms,
        "load_time_ms": load.ms,
        "capture_time_ms": sum(one.ready_ms for one in warmups) if engine.cuda_graph else None,
        "warmup_time_ms": sum(one.total_ms for one in warmups),
        "passes_time_ms": sum(timing.total_ms for timing in timings),
        "quality_time_ms": checking.ms,
    }


def _passes(config: Config, engine: Engine, first: Timing) -> int:
    """Return how many generations to time, the first included."""
    if config.passes is not None:
        return config.passes
    long_ms = LONG_PASS_MS / (GRAPHS_ARE_STEADIER if engine.cuda_graph else 1)
    return 1 if first.total_ms >= long_ms else USUAL_PASSES


def _speed(timing: Timing, config: Config, prompt_len: int, compressor: Compressor | None) -> dict[str, Any]:
    prefill = timing.first_token_ms - timing.exposed_in_prefill_ms
    decode = timing.later_tokens_ms - timing.exposed_in_decode_ms
    exposed = timing.exposed_in_prefill_ms + timing.exposed_in_decode_ms
    own = timing.background_ms if compressor and compressor.asynchronous else exposed
    if compressor and not own:
        raise RuntimeError(
            f"engine {config.engine} did not time any compression, so it did not run the method"
        )
    steps = config.output_len - 1
    return {
        "prefill_time_ms": prefill,
        "compression_time_ms": own if compressor else None,
        "compression_exposed_ms": exposed if compressor else None,
        "decode_time_ms": decode,
        "total_time_ms": timing.total_ms,
        "time_to_first_token_ms": timing.first_token_ms,
        "time_per_token_ms": timing.later_tokens_ms / steps,
        "prefill_throughput": 1e3 * config.batch_size * prompt_len / prefill,
        "decode_throughput": 1e3 * config.batch_size * steps / decode,
        "overall_throughput": 1e3 * config.batch_size * (prompt_len + config.output_len) / timing.total_ms,
    }


def _inputs(config: Config, device: str) -> tuple[Source, PromptMaker]:
    source = locate(config.model)
    source.check_length(config.input_len, config.num_images, config.output_len)
    return source, PromptMaker(source, config.input_len, config.num_images, config.prompts, device)


def _engine(config: Config, device: str) -> tuple[str, type[Engine]]:
    name = config.engine if config.engine != "auto" else "tuned" if device == "cuda" else "transformers"
    found = resolve(ENGINES.get(name, name))
    if not (isinstance(found, type) and issubclass(found, Engine)):
        raise ValueError(f"engine {name} is not a subclass of tasks.kv.engines.base.Engine")
    return name, found
