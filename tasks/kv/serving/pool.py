"""The server's cache: one pool of pages, which any layer of any request may take."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

PAGE_TOKENS = 32
SCRATCH_PAGE = 0  # idle rows write here, so it is never handed out


def pages_for(tokens: int) -> int:
    return math.ceil(tokens / PAGE_TOKENS)


class Pool:
    def __init__(self, nbytes: int, heads: int, dim: int, dtype: torch.dtype, device: torch.device) -> None:
        self.page_bytes = 2 * heads * PAGE_TOKENS * dim * dtype.itemsize
        self.pages = max(0, nbytes // self.page_bytes - 1)
        shape = (2, 1 + self.pages, heads, PAGE_TOKENS, dim)
        self.keys, self.values = torch.empty(shape, dtype=dtype, device=device)
        # A stack on the host. The last page to come back goes out first.
        self._stack = torch.arange(self.pages, SCRATCH_PAGE, -1, dtype=torch.int32)
        self.free_pages = self.pages

    def take(self, count: int) -> Tensor:
        """Return the numbers of `count` pages, which are the caller's until it gives them back."""
        if count > self.free_pages:
            raise ValueError(f"the pool has {self.free_pages} free pages, not {count}")
        self.free_pages -= count
        return self._stack[self.free_pages : self.free_pages + count].flip(0)

    def give_back(self, pages: Tensor) -> None:
        self._stack[self.free_pages : self.free_pages + len(pages)] = pages.flip(0)
        self.free_pages += len(pages)

    def write(self, pages: Tensor, layers: Sequence[tuple[Tensor, Tensor]]) -> None:
        """Fill each layer's row of `pages` with its (1, head, token, dim) keys and values."""
        tokens = torch.arange(max(keys.shape[2] for keys, _ in layers), device=pages.device)
        tokens_pages, slots = pages[:, tokens // PAGE_TOKENS].long(), tokens % PAGE_TOKENS
        # An indexed copy moves one element at a time, so it is given wide ones.
        stores = [stored.view(torch.int64).transpose(1, 2) for stored in (self.keys, self.values)]
        for page, layer in zip(tokens_pages, layers, strict=True):
            count = layer[0].shape[2]
            at = page[:count], slots[:count]
            for stored, new in zip(stores, layer, strict=True):
                stored.index_put_(at, new.contiguous().view(torch.int64)[0].transpose(0, 1))
