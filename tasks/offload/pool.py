"""Which blocks are on the GPU: the least recently used leave, and the expected ones arrive early.

Callers hold `lock` around every method. Blocks are referred to weakly, so a deleted tensor frees its GPU
memory at once.
"""

import itertools
import math
import threading
from collections import OrderedDict, defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence

import torch

from tasks.offload.block import Block, Ref
from tasks.offload.link import Link, Stopwatch


class Pool:
    def __init__(self, link: Link, max_tensors: int | None, max_bytes: int | None) -> None:
        self.link = link
        self.max_tensors, self.max_bytes = max_tensors or math.inf, max_bytes or math.inf
        self.lock = threading.RLock()
        self.counts: dict[str, int] = defaultdict(int)
        # Each block's bytes and tensors, the least recently used first.
        self.resident: OrderedDict[Ref, tuple[int, int]] = OrderedDict()
        self.nbytes = self.tensors = 0
        self.replacements = 0  # how often a tensor has been given another block
        self.changes = 0  # how often a block has been used or has left
        self.lent: Collection[Ref] = ()  # a layer is computing with these, so they cannot leave
        self._expected: dict[Ref, None] = {}  # in the order of their coming use
        self._behind = False  # whether an expected block may still be missing
        self._dead: deque[Ref] = deque()  # filled by the garbage collector, which may run at any moment
        self._clock = itertools.count(1)

    def block(self, host: torch.Tensor, tensors: int = 1) -> Block:
        return Block(host, self._dead.append, tensors)

    def new_block(self, length: int, dtype: torch.dtype, tensors: int = 1) -> Block:
        with torch.inference_mode(False):  # it must stay writable in every mode
            return self.block(self.link.streams.host_empty([length], dtype), tensors)

    def holds_twice(self, nbytes: int, tensors: int) -> bool:
        """Whether this much can be in use while as much again arrives."""
        return 2 * nbytes <= self.max_bytes and 2 * tensors <= self.max_tensors

    def acquire(self, blocks: Sequence[Block]) -> None:
        """Bring the operands of one operation to the GPU, even if together they exceed the limit."""
        self.forget_dead()
        missing = []
        for block in blocks:
            if block.gpu is None:
                missing.append(block)
            self.counts["misses" if block.gpu is None else "hits"] += block.tensors
        if missing:
            keep = {block.ref for block in blocks}
            if not self._make_room(missing, keep):
                self.counts["overflows"] += 1
            self._load(missing)
        self.link.claim(blocks)
        self.changes += 1
        for block in blocks:
            block.last_use = next(self._clock)
            self.resident.move_to_end(block.ref)
            self._expected.pop(block.ref, None)

    def release(self) -> None:
        """After an operation: return to the limit, and use the room that it has left."""
        if self.nbytes > self.max_bytes or self.tensors > self.max_tensors:
            self._make_room((), ())
        if self._behind:
            self._prefetch()

    def expect(self, blocks: Iterable[Block]) -> None:
        self.forget_dead()
        self._expected = {block.ref: None for block in blocks if block.nbytes <= self.max_bytes}
        self._prefetch()

    def evict(self, block: Block) -> None:
        self._expected.pop(block.ref, None)
        if block.gpu is not None and block.ref not in self.lent:
            self._evict(block.ref)

    def clear(self) -> None:
        self._expected.clear()
        for ref in [ref for ref in self.resident if ref not in self.lent]:
            self._evict(ref)

    def current_host(self, block: Block) -> torch.Tensor:
        """The block's host memory, with every write in it."""
        self._store(block)
        if block.leaving is not None:
            block.leaving.synchronize()
            block.leaving = None
        return block.host

    def forget_dead(self) -> None:
        while self._dead:
            ref = self._dead.popleft()
            self._forget(ref)
            self._expected.pop(ref, None)

    def reset_counts(self) -> None:
        self.forget_dead()
        self.counts.clear()
        self.link.loading, self.link.storing = Stopwatch(), Stopwatch()
        self._note_peak()

    def count_again(self, counts: Mapping[str, int]) -> None:
        """Add the statistics of a pass that a CUDA graph has repeated."""
        for name, count in counts.items():
            so_far = self.counts[name]
            self.counts[name] = max(so_far, count) if name.startswith("peak_") else so_far + count

    def _prefetch(self) -> None:
        """Load the expected blocks, as far ahead as fit together."""
        self._behind = bool(self.lent)
        if self.lent:
            return
        ahead, missing = set(), []
        nbytes = tensors = 0
        for ref in self._expected:
            block = ref()
            if block is None:
                continue
            nbytes += block.nbytes
            tensors += block.tensors
            if nbytes > self.max_bytes or tensors > self.max_tensors:
                self._behind = True
                break
            ahead.add(ref)
            if block.gpu is None:
                missing.append(block)
                self.counts["prefetches"] += block.tensors
        if missing:
            self._make_room(missing, ahead)
            self._load(missing)

    def _make_room(self, incoming: Sequence[Block], keep: Collection[Ref]) -> bool:
        """Evict idle blocks first, then the expected ones that are needed last."""
        most_bytes, most_tensors = self.max_bytes, self.max_tensors
        for block in incoming:
            most_bytes -= block.nbytes
            most_tensors -= block.tensors
        idle = [ref for ref in self.resident if ref not in self._expected]
        for ref in itertools.chain(idle, reversed(self._expected)):
            if self.nbytes <= most_bytes and self.tensors <= most_tensors:
                return True
            if ref in self.resident and ref not in keep and ref not in self.lent:
                self._behind |= ref in self._expected
                self._evict(ref)
        return self.nbytes <= most_bytes and self.tensors <= most_tensors

    def _load(self, blocks: Sequence[Block]) -> None:
        self.link.load(blocks)
        for block in blocks:
            self.resident[block.ref] = block.nbytes, block.tensors
            self.nbytes += block.nbytes
            self.tensors += block.tensors
            self.counts["bytes_loaded"] += block.nbytes
            self.counts["loads"] += block.tensors
        self._note_peak()

    def _evict(self, ref: Ref) -> None:
        if block := ref():
            self._store(block)
            block.free()
            self.counts["evictions"] += block.tensors
        self._forget(ref)

    def _forget(self, ref: Ref) -> None:
        self.changes += 1
        nbytes, tensors = self.resident.pop(ref, (0, 0))
        self.nbytes -= nbytes
        self.tensors -= tensors

    def _store(self, block: Block) -> None:
        if block.dirty:
            self.link.store(block)
            self.counts["write_backs"] += block.tensors
            self.counts["bytes_stored"] += block.nbytes

    def _note_peak(self) -> None:
        self.counts["peak_gpu_bytes"] = max(self.counts["peak_gpu_bytes"], self.nbytes)
        self.counts["peak_gpu_tensors"] = max(self.counts["peak_gpu_tensors"], self.tensors)
