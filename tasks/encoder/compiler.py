"""Compiling a model, and proving that compiled code is what ran."""

from collections.abc import Sequence
from typing import Any

import torch
import torch._inductor.config
import transformers
from torch._dynamo.utils import counters
from torch._inductor.async_compile import shutdown_compile_workers

from orchestrator import Unsupported, measure
from tasks.encoder import compile_cache
from tasks.encoder.batches import Batch
from tasks.encoder.config import Config
from tasks.encoder.steps import Step

_PRODUCTS = ("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm")
_COMPILED_RANGE = "CompiledFxGraph"


def compiled(model: Any, examples: Sequence[Batch]) -> Any:
    torch.compiler.reset()
    counters.clear()
    # One shape gets kernels of its own. With several, only the dimensions that vary become symbolic.
    return torch.compile(model, dynamic=False if len(examples) == 1 else None)


def warm_up(step: Step, examples: Sequence[Batch], model: Any, config: Config) -> dict[str, Any]:
    """Make the compiler see every shape, and say what that took."""
    shapes = [tuple(batch.input_ids.shape) for batch in examples]
    device = torch.cuda.get_device_name() if examples[0].input_ids.is_cuda else "cpu"
    key = [model.config.to_dict(), model.config._attn_implementation, config.dtype, config.step, shapes]
    seconds = 0.0
    with (
        compile_cache.exclusive([*key, device, torch.__version__, transformers.__version__]) as filled,
        # A warm start needs no workers, whose own start-up would still be running during the timing.
        torch._inductor.config.patch({"compile_threads": 1} if filled else {}),
        torch._dynamo.config.patch(suppress_errors=False, fail_on_recompile_limit_hit=True),
    ):
        for batch in examples:
            before = graphs()
            with measure.phase("first_call") as first:
                step(_marked(batch, shapes))
            seconds += first.ms / 1e3 if graphs() > before else 0
        shutdown_compile_workers()
    if not graphs():
        raise Unsupported("torch.compile compiled nothing, so this would time eager code; is it disabled?")
    cache = counters["inductor"]
    warm = cache["fxgraph_cache_hit"] > 0 and not cache["fxgraph_cache_miss"] + cache["fxgraph_cache_bypass"]
    return {
        "compile_cache": "warm" if warm else "cold",
        "compile_cold_s": None if warm else seconds,
        "compile_warm_s": seconds if warm else None,
        "compiled_graphs": graphs(),
        "graph_breaks": sum(counters["graph_break"].values()),
    }


def graphs() -> int:
    return counters["stats"]["unique_graphs"]


def coverage(step: Step, examples: Sequence[Batch]) -> dict[str, Any]:
    """Watch the largest and the smallest shape run, and count the matrix products outside compiled code."""
    watched = [examples[0], *examples[1:][-1:]]
    with torch.autograd.profiler.profile() as profile:
        for batch in watched:
            step(batch)
    events = profile.function_events
    products = [event for event in events if event.name in _PRODUCTS]
    eager = sum(not _inside_compiled(event) for event in products)
    if not any(_COMPILED_RANGE in event.name for event in events):
        raise Unsupported("torch.compile fell back to eager: no compiled code ran")
    return {"compiled": "partly" if eager else "fully", "eager_matmuls": eager / len(watched)}


def _inside_compiled(event: Any) -> bool:
    while event is not None and _COMPILED_RANGE not in event.name:
        event = event.cpu_parent
    return event is not None


def _marked(batch: Batch, shapes: Sequence[tuple[int, ...]]) -> Batch:
    """A copy with its varying dimensions marked, which saves compiling the first shape on its own."""
    copy = Batch(*(tensor.clone() for tensor in batch))
    for dimension, sizes in enumerate(zip(*shapes, strict=True)):
        for tensor in copy if len(set(sizes)) > 1 else ():
            torch._dynamo.maybe_mark_dynamic(tensor, dimension)
    return copy
