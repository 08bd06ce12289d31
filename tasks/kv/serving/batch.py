"""The sequences that are being decoded. They join and leave between any two steps."""

import functools
from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tasks.common.graph import Graph
from tasks.kv.engines import fp8
from tasks.kv.engines.cache import CacheLayer, Rotations
from tasks.kv.engines.decoder import Decoder
from tasks.kv.engines.store import Store
from tasks.kv.serving.pool import SCRATCH_PAGE, Pool, pages_for
from tasks.kv.serving.transfer import upload

Member = TypeVar("Member", bound=Hashable)


class Prefilled(NamedTuple):
    """A prompt that has been read and compressed, and is not yet in the pool."""

    store: Store
    logits: Tensor  # (1, vocabulary)
    next_position: int
    is_pressed: bool = False

    def page_counts(self, steps: int) -> list[int]:
        """Return the pages that each layer needs for the prompt and `steps` more tokens."""
        return [pages_for(self.store.kept(layer) + steps) for layer in sorted(self.store.layers)]


def padded_size(rows: int) -> int:
    """Return the size of the graph that decodes `rows` rows. Few sizes keep the start-up short."""
    if rows <= 8:
        return 1 << (rows - 1).bit_length()
    unit = 8 if rows <= 128 else 32
    return -(-rows // unit) * unit


class Batch(Generic[Member]):
    """Row r of each tensor here belongs to `members[r]`. The rows after those are idle, and of length 0."""

    def __init__(self, decoder: Decoder, pool: Pool, most_rows: int, most_tokens: int) -> None:
        self.pool, self.most_rows = pool, most_rows
        self.members: list[Member] = []
        self._held: dict[Member, Tensor] = {}  # each member's pages
        self._decoder, self._device = decoder, pool.keys.device
        layers, rows, heads = len(decoder.layers), padded_size(most_rows), pool.keys.shape[1]
        head = decoder.lm.lm_head.weight
        with self._device:
            self._pages = torch.full((layers, rows, pages_for(most_tokens)), SCRATCH_PAGE, dtype=torch.int32)
            self._counters = torch.zeros(layers + 1, rows, dtype=torch.int32)  # the lengths, then positions
            self._scales = torch.ones(layers, rows, heads, 2) if pool.keys.dtype == fp8.DTYPE else None
            self._is_live = torch.zeros(rows, dtype=torch.int32)
            self._tokens = torch.zeros(rows, dtype=torch.long)
            self._logits = head.new_empty(rows, len(head))
        self._cos, self._sin = decoder.rotation_tables(0, most_tokens)
        self._graphs: dict[int, Graph] = {}
        if self._device.type == "cuda":
            memory = torch.cuda.graph_pool_handle()
            for size in sorted({padded_size(count) for count in range(1, most_rows + 1)}, reverse=True):
                self._graphs[size] = Graph(functools.partial(self._decode, size), memory)

    @property
    def tokens(self) -> Tensor:
        """Each member's newest token, which the next step reads."""
        return self._tokens[: len(self.members)]

    def unpressed_pages(self, tokens: int) -> int:
        """Return the pages that a sequence needs if it keeps all its tokens."""
        return len(self._decoder.layers) * pages_for(tokens)

    def has_room(self, prefilled: Prefilled, steps: int) -> bool:
        has_row = len(self.members) < self.most_rows
        return has_row and sum(prefilled.page_counts(steps)) <= self.pool.free_pages

    def join(self, member: Member, prefilled: Prefilled, steps: int) -> None:
        """Move a prompt's cache into the pool, with room for the `steps` steps that it may take part in."""
        row, store, counts = len(self.members), prefilled.store, prefilled.page_counts(steps)
        self.members.append(member)
        self._held[member] = self.pool.take(sum(counts))
        table = pad_sequence(list(self._held[member].split(counts)), batch_first=True)
        self._pages[:, row, : table.shape[1]] = upload(table, self._device)
        self.pool.write(self._pages[:, row], store.filled())
        if self._scales is not None:
            self._scales[:, row] = torch.cat([store.scales[layer] for layer in range(len(counts))])
        counters = [*(store.kept(layer) for layer in range(len(counts))), prefilled.next_position]
        self._counters[:, row] = upload(torch.tensor(counters, dtype=torch.int32), self._device)
        self._is_live[row].fill_(1)
        self._tokens[row] = prefilled.logits[0].argmax()

    def leave(self, member: Member) -> None:
        """Free a member's pages. The last member takes its row."""
        self.pool.give_back(self._held.pop(member))
        row, last = self.members.index(member), len(self.members) - 1
        self.members[row] = self.members[last]
        self.members.pop()
        if row != last:
            self._tokens[row] = self._tokens[last]
            for by_layer in (self._pages, self._counters, self._scales):
                if by_layer is not None:
                    by_layer[:, row] = by_layer[:, last]
        self._is_live[last].zero_()
        self._counters[:, last].zero_()
        self._pages[:, last].fill_(SCRATCH_PAGE)

    def step(self) -> Tensor:
        """Give each member one more token, greedily. The logits are valid until the next step."""
        rows = len(self.members)
        logits = self._graphs[padded_size(rows)]() if self._graphs else self._decode(rows)
        return logits[:rows]

    def _decode(self, rows: int) -> Tensor:
        caches = []
        for layer, pages in enumerate(self._pages):
            scales = None if self._scales is None else self._scales[layer, :rows]
            lengths = self._counters[layer, :rows]
            caches.append(CacheLayer(self.pool.keys, self.pool.values, lengths, pages[:rows], scales))
        rotations = Rotations(self._cos, self._sin, self._counters[-1, :rows])
        logits = self._decoder(self._tokens[:rows], caches, rotations)
        self._counters += self._is_live
        torch.argmax(logits, -1, out=self._tokens[:rows])
        return self._logits[:rows].copy_(logits)  # so that the graphs can share all their own memory
