"""Putting the server together: the model, its quality, the pool, the scheduler and the protocol."""

from typing import Any, NamedTuple, NoReturn

import torch

from orchestrator import measure
from tasks.common.precision import torch_dtype
from tasks.kv.engines import fp8
from tasks.kv.models.source import Source, locate
from tasks.kv.prompts.maker import PromptMaker
from tasks.kv.quality import measure_quality
from tasks.kv.serving import sizing
from tasks.kv.serving.api import Api
from tasks.kv.serving.batch import Batch
from tasks.kv.serving.pool import Pool
from tasks.kv.serving.reader import PromptReader
from tasks.kv.serving.request import Request
from tasks.kv.serving.scheduler import Scheduler
from tasks.kv.serving.settings import Settings


class Parts(NamedTuple):
    source: Source
    reader: PromptReader
    scheduler: Scheduler
    most_tokens: int
    facts: dict[str, Any]  # metrics that say what really runs, and how good its answers are


def serve(settings: Settings) -> NoReturn:
    """Answer requests until the process is ended. A fault of the device ends it too."""
    parts = build(settings)
    api = Api(parts.scheduler, parts.source, parts.most_tokens, parts.facts)
    api.start(settings.port)
    pool_gib = parts.facts["pool_gib"]
    print(f"listening on http://127.0.0.1:{settings.port}, with {pool_gib:.1f} GiB of cache", flush=True)
    parts.scheduler.run(api.deliver)


@torch.no_grad()
def build(settings: Settings) -> Parts:
    config, device = settings.config, measure.device()
    dtype, source = torch_dtype(config.dtype, device), locate(config.model)
    source.check_length(config.input_len, config.num_images, config.output_len)
    most_tokens = settings.max_tokens or source.max_tokens
    if most_tokens > source.max_tokens:
        raise ValueError(f"{source.name} attends to at most {source.max_tokens} tokens, not {most_tokens}")
    reader = PromptReader(config, source, dtype, device)
    compressor, maker = (
        reader.compressor,
        PromptMaker(source, config.input_len, config.num_images, None, device),
    )
    quality = measure_quality(reader.engine, maker, compressor, config, question_in_prompt=True)

    cache_dtype = fp8.DTYPE if compressor and compressor.fp8 else dtype
    nbytes = _pool_bytes(settings, reader, most_tokens, device)
    heads = source.text_config.num_key_value_heads
    pool = Pool(nbytes, heads, source.head_dim, cache_dtype, torch.device(device))
    batch: Batch[Request] = Batch(reader.engine.decoder, pool, settings.max_batch, most_tokens)
    facts = {
        **quality,
        "pool_gib": pool.pages * pool.page_bytes / sizing.GIB,
        "model_weights": "random" if source.random else "pretrained",
        "model_revision": source.revision,
        "compressor_weights": compressor.weights if compressor else None,
        "press_used": compressor.implementation if compressor else None,
        "fused_prefill": reader.engine.fuses_prefill(compressor),
        "compression_mode_used": config.compression_mode,
        "cuda_graph": reader.engine.cuda_graph,
        "dtype_used": str(dtype).removeprefix("torch."),
        "cache_dtype": str(cache_dtype).removeprefix("torch."),
    }
    scheduler = Scheduler(reader, batch, settings.prefill_chunk, is_lazy=config.compression_mode == "lazy")
    return Parts(source, reader, scheduler, most_tokens, facts)


def _pool_bytes(settings: Settings, reader: PromptReader, most_tokens: int, device: str) -> int:
    reader([0] * settings.config.input_len)  # a method that fails does so now, and the quality's cache goes
    if settings.pool_gib:
        return int(settings.pool_gib * sizing.GIB)
    if device != "cuda":
        return sizing.CPU_POOL_BYTES
    return sizing.bytes_left_on_card(lambda: reader([0] * (most_tokens - 1)))
