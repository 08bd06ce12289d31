"""From the axes of one config to a compressor that an engine can run."""

from dataclasses import dataclass
from pathlib import Path

import torch
from kvpress import BasePress

from orchestrator import Unsupported
from tasks.kv.config import Config
from tasks.kv.methods.checkpoint import fingerprint, fresh_networks, load_networks
from tasks.kv.methods.merge import MergePress, merged_len
from tasks.kv.methods.presses import Budget, ModulePress, build_press, parts, traits_of
from tasks.kv.methods.spec import parse
from tasks.kv.methods.table import FP8, Trait
from tasks.kv.models.source import Source
from tasks.kv.prompts.batch import Prompts


@dataclass(eq=False)
class Compressor:
    name: str
    press: BasePress | None  # None only for plain `fp8`
    traits: Trait = Trait.NONE
    asynchronous: bool = False
    weights: str | None = None  # for mlp: "random", or the checkpoint's fingerprint
    fp8: bool = False  # what the press keeps is stored in FP8

    @property
    def implementation(self) -> str | None:
        """The classes of the press and of those inside it, each with its package."""
        classes = map(type, parts(self.press))
        return " ".join(f"{one.__module__.partition('.')[0]}.{one.__name__}" for one in classes) or None

    @property
    def is_bundled(self) -> bool:
        """Whether all its presses are kvpress's or the study's, so that it is known what they do."""
        presses = list(parts(self.press))
        is_known = all(type(one).__module__.startswith(("kvpress.", "tasks.kv.")) for one in presses)
        return is_known and not any(isinstance(one, ModulePress) for one in presses)


def build_compressor(
    config: Config, source: Source, prompts: Prompts, dtype: torch.dtype
) -> Compressor | None:
    method = parse(config.method)
    if method.name == "none":
        return None
    spec, asynchronous = method.press, config.compression_mode == "async"
    compressor = Compressor((spec or method).name, None, asynchronous=asynchronous, fp8=method.name == FP8)
    if spec is None:
        return compressor
    if spec.name in ("mlp", "mean_pool"):
        compressor.press = MergePress(_group_size(config, prompts))
        if spec.name == "mlp":
            compressor.weights = _add_networks(compressor.press, config, source, prompts.ids.device, dtype)
        return compressor
    factor = max(1.0, prompts.tokens / config.kv_budget) if config.kv_budget else config.compression_factor
    budget = Budget(factor, prompts.tokens, source.text_config.num_hidden_layers) if factor else None
    compressor.press = build_press(spec, budget)
    compressor.traits = traits_of(compressor.press)
    return compressor


def check_supported(compressor: Compressor, config: Config, source: Source, device: str) -> None:
    """Refuse what no engine could run as asked, before any time goes into the model."""
    name, traits = compressor.name, compressor.traits
    if Trait.ONE_ROW in traits and config.batch_size > 1:
        raise Unsupported(f"{name} compresses one prompt at a time: use batch_size=1")
    if Trait.REPLAYS in traits and config.num_images:
        raise Unsupported(f"{name} replays the prompt's token ids, which loses its images")
    if Trait.TOKENIZES in traits and source.tokenizer is None:
        raise Unsupported(f"{name} needs a tokenizer, and {source.name} has none")
    if compressor.asynchronous and traits & (Trait.REPLAYS | Trait.DECODES):
        raise Unsupported(f"{name} does not compress during prefill alone, so it cannot run asynchronously")
    if compressor.fp8 and Trait.DECODES in traits:
        raise Unsupported(f"{name} would read the cache while decoding, so it cannot be held in FP8")
    if compressor.asynchronous and device != "cuda":
        raise Unsupported("asynchronous compression needs a second CUDA stream, and so a GPU")
    for part in parts(compressor.press):
        if (interval := getattr(part, "compression_interval", 0)) >= config.output_len:
            raise Unsupported(
                f"{name} would never compress: raise output_len above its interval of {interval}"
            )


def _group_size(config: Config, prompts: Prompts) -> int:
    if config.kv_budget is None:
        assert config.compression_factor is not None
        return int(config.compression_factor)
    for size in range(1, prompts.tokens + 1):
        if merged_len(prompts.spans, size) <= config.kv_budget:
            return size
    raise ValueError(f"no group size merges {prompts.tokens} tokens into a kv_budget of {config.kv_budget}")


def _add_networks(
    press: MergePress, config: Config, source: Source, device: torch.device, dtype: torch.dtype
) -> str:
    kinds = ["text", "image"] if config.num_images else ["text"]
    path = Path(config.checkpoint) if config.checkpoint else None
    with device:
        if path:
            networks = load_networks(path, source, kinds, press.group_size)
        else:
            networks = fresh_networks(source, kinds, press.group_size)
    press.networks = networks.to(dtype).requires_grad_(False)
    return fingerprint(path) if path else "random"
