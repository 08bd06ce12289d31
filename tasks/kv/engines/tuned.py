"""The tuned engine: a preallocated cache, fused kernels, and on a GPU CUDA graphs."""

from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

from orchestrator import Unsupported
from tasks.common.graph import Graph, HostWaits
from tasks.kv.engines.base import CacheSize, Engine
from tasks.kv.engines.cache import CacheLayer, Rotations
from tasks.kv.engines.decoder import Decoder
from tasks.kv.engines.prefill import CHUNK_TOKENS, Prefill
from tasks.kv.engines.replay import MOST_TOKENS, ReplayedPrefill
from tasks.kv.engines.store import Store
from tasks.kv.methods.compressor import Compressor
from tasks.kv.methods.table import Trait
from tasks.kv.models.model import Model
from tasks.kv.models.source import Source
from tasks.kv.prompts.batch import Prompts

_MASKS = "masks keys head by head, which the tuned engine cannot do: use engine=transformers"
_FIRST_WITH_FP8 = (8, 9)  # the compute capability of Ada


class TunedEngine(Engine):
    stores_fp8 = True
    warm_up_steps = 4  # every step runs the same kernels on the same memory

    def __init__(self, source: Source, dtype: torch.dtype, device: str) -> None:
        super().__init__(source, dtype, device)
        self.model = Model(source, dtype, device)
        self.decoder = Decoder(self.model)
        self.cuda_graph = device == "cuda"
        self.graph: Graph | None = None
        self._replay: ReplayedPrefill | None = None
        self._allocated_for: object = None
        self._prepared_for: object = None

    def begin(self, prompts: Prompts, steps: int, compressor: Compressor | None) -> None:
        self.check(compressor)
        # Like a server, the engine keeps its cache and graphs from one batch to the next of the same kind.
        if self._allocated_for != (kind := (prompts.ids.shape, prompts.spans, steps, compressor)):
            self.store, self.graph, self._replay = Store(len(prompts), spare=steps), None, None
            self._caches: list[CacheLayer] = []  # lets go of the old cache before the new one fills
            self._allocated_for, self._prepared_for = kind, None
        self.job = self.prefill_job(prompts, compressor, self.store)
        self._compressor, self.steps_done = compressor, 0

    def fuses_prefill(self, compressor: Compressor | None) -> bool:
        """Some presses read the attention's weights, or run transformers' model themselves."""
        return not (compressor and compressor.traits & (Trait.EAGER | Trait.REPLAYS))

    def prefill_job(self, prompts: Prompts, compressor: Compressor | None, store: Store) -> Prefill:
        read = self.decoder.read if self.fuses_prefill(compressor) else self.model.read
        return Prefill(self, self.model, read, prompts, compressor, store, self.decoder.ops.to_fp8)

    def prefill(self) -> Tensor:
        self.replays_prefill = self._replay is not None
        return self._replay.run(self.job) if self._replay else self._checked(self.job.run())

    def warm_up_prefill(self) -> Tensor:
        """Skip the middle layers of a single chunk, unless what the method keeps may depend on their values.

        The last two run after the cache is allocated, which leaves torch the memory for activations. A longer
        prefill meets the GPU's power limit, and would read 4% too fast if it began on a rested one.
        """
        compressor, prompts = self._compressor, self.job.prompts
        keeps_alike = not compressor or (compressor.is_bundled and Trait.ONE_ROW not in compressor.traits)
        if keeps_alike and self.fuses_prefill(compressor) and prompts.ids.numel() <= CHUNK_TOKENS:
            self.job.read = partial(self.decoder.read, skipped=range(1, len(self.decoder.layers) - 2))
        return self._checked(self.job.run(warm_up=True))

    def finish_warm_up(self) -> None:
        """Have a graph do the next prefills of this kind, if they are small and never wait for the GPU."""
        prompts, compressor = self.job.prompts, self._compressor
        if compressor and not compressor.is_bundled:  # a graph would leave out what it does on the host
            return
        if self.cuda_graph and prompts.ids.numel() <= MOST_TOKENS and self.fuses_prefill(compressor):
            with suppress(HostWaits):
                new_job = partial(self.prefill_job, compressor=compressor, store=self.store)
                self._replay = ReplayedPrefill(new_job, prompts)

    def ready(self) -> None:
        if self._prepared_for != self.store.version:
            self._prepared_for = self.store.version
            self._attach()
            if self.cuda_graph:
                self.graph = Graph(self._decode)  # the first real step overwrites what this stores
        self._counters.copy_(self._first_counters)

    def step(self, tokens: Tensor) -> Tensor:
        self.steps_done += 1
        if self.steps_done > self.store.spare:
            raise RuntimeError("more steps than the cache has room for")
        self._tokens.copy_(tokens)
        return self.graph() if self.graph else self._decode()

    def cache_size(self) -> CacheSize:
        return self.store.size(self.steps_done)

    def original_size(self) -> CacheSize:
        return self.job.original

    def graph_bytes(self) -> int:
        return sum(
            graph.scratch_bytes() for graph in (self.graph, self._replay and self._replay.graph) if graph
        )

    def check(self, compressor: Compressor | None) -> None:
        """Raise `Unsupported` for a compressor that this engine cannot run."""
        if compressor is None:
            return
        if Trait.MASKS in compressor.traits:
            raise Unsupported(f"{compressor.name} {_MASKS}")
        if Trait.DECODES in compressor.traits:
            raise Unsupported(f"{compressor.name} resizes the cache while decoding: use engine=transformers")
        if compressor.fp8 and self.device == "cuda" and torch.cuda.get_device_capability() < _FIRST_WITH_FP8:
            raise Unsupported("the tuned engine reads FP8 only on Ada or later GPUs: use engine=transformers")

    def _checked(self, logits: Tensor) -> Tensor:
        """Return prefill's logits, unless the method turned out to mask keys."""
        if self.job.masks:
            raise Unsupported(f"the method {_MASKS}")
        return logits

    def _attach(self) -> None:
        """Make the tensors that a step reads. Its counters are each layer's lengths, then the positions."""
        store, layers = self.store, range(len(self.store.layers))
        firsts = [store.kept(layer) for layer in layers] + [0]
        column = torch.tensor(firsts, dtype=torch.int32, device=self.device)[:, None]
        self._first_counters = column.expand(-1, store.batch_size)
        self._counters = self._first_counters.clone(memory_format=torch.contiguous_format)
        self._caches = [
            CacheLayer(*store.layers[layer], self._counters[layer], scales=store.scales.get(layer))
            for layer in layers
        ]
        cos, sin = self.decoder.rotation_tables(self.job.next_position, store.spare)
        self._rotations = Rotations(cos, sin, self._counters[-1])
        self._tokens = torch.zeros(store.batch_size, dtype=torch.long, device=self.device)

    def _decode(self) -> Tensor:
        logits = self.decoder(self._tokens, self._caches, self._rotations)
        self._counters += 1
        return logits
