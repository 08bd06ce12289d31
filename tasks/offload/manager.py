"""`OffloadManager`: the user's handle on a pool."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from typing_extensions import Self

from tasks.offload.block import Block
from tasks.offload.link import Link
from tasks.offload.pool import Pool
from tasks.offload.streams import Streams


@dataclass(frozen=True)
class OffloadStats:
    """docs/reference/offload-library.md defines each field."""

    dispatches: int = 0
    hits: int = 0
    misses: int = 0
    prefetches: int = 0
    loads: int = 0
    evictions: int = 0
    write_backs: int = 0
    overflows: int = 0
    bytes_loaded: int = 0
    bytes_stored: int = 0
    load_ms: float = 0.0
    store_ms: float = 0.0
    gpu_tensors: int = 0
    gpu_bytes: int = 0
    peak_gpu_tensors: int = 0
    peak_gpu_bytes: int = 0


class OffloadManager:
    """A pool of GPU memory for offloaded tensors. Threads may share it.

    Args:
        max_gpu_tensors: The most tensors to keep on the GPU. A tensor and its views count as one.
        max_gpu_bytes: The most bytes to keep there. Give either limit, or both.
        asynchronous: Load on a second stream, and never make Python wait for a copy.
        device: Where operations run. The default is the current GPU, or the CPU if there is none.
    """

    def __init__(
        self,
        max_gpu_tensors: int | None = None,
        *,
        max_gpu_bytes: int | None = None,
        asynchronous: bool = True,
        device: torch.device | str | int | None = None,
    ) -> None:
        if max_gpu_tensors is None and max_gpu_bytes is None:
            raise ValueError("an OffloadManager needs a limit: max_gpu_tensors, max_gpu_bytes or both")
        for name, limit in (("max_gpu_tensors", max_gpu_tensors), ("max_gpu_bytes", max_gpu_bytes)):
            if limit is not None and (type(limit) is not int or limit < 1):
                raise ValueError(f"{name} must be a whole number from 1, not {limit!r}")
        self.pool = Pool(Link(Streams(device), asynchronous), max_gpu_tensors, max_gpu_bytes)

    @property
    def device(self) -> torch.device:
        return self.pool.link.streams.device

    def prefetch(self, *tensors: torch.Tensor) -> None:
        """Name the tensors that will be used next, in order, in place of those named before.

        As many as fit start to load now, and the rest as the earlier ones are used.
        """
        with self.pool.lock:
            self.pool.expect(self._blocks(tensors))

    def evict(self, *tensors: torch.Tensor) -> None:
        """Free the GPU memory of these tensors, or of all if none is named. Writes are kept."""
        with self.pool.lock:
            if not tensors:
                self.pool.clear()
            for block in self._blocks(tensors):
                self.pool.evict(block)
                for part in block.slices:
                    self.pool.evict(part)

    def stats(self) -> OffloadStats:
        """The counts since the last reset. It waits for running transfers, to know their times."""
        pool = self.pool
        with pool.lock:
            pool.forget_dead()
            return OffloadStats(
                **pool.counts,
                load_ms=pool.link.loading.total_ms(),
                store_ms=pool.link.storing.total_ms(),
                gpu_tensors=pool.tensors,
                gpu_bytes=pool.nbytes,
            )

    def reset_stats(self) -> None:
        with self.pool.lock:
            self.pool.reset_counts()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copied model shares the pool, as it would share the GPU."""
        return self

    def _blocks(self, tensors: Iterable[Any]) -> list[Block]:
        blocks = []
        for tensor in tensors:
            if getattr(tensor, "pool", None) is not self.pool:
                raise ValueError(f"this {type(tensor).__name__} is not an OffloadedTensor of this manager")
            blocks.append(tensor.block)
        return blocks
