"""Copying safetensors files into existing tensors, with several readers and pinned staging buffers.

A memory map, which is what safetensors offers, pays a page fault for every page in every fresh process,
and then a second copy inside the CUDA driver.
"""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

_DTYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_PIECE_BYTES = 16 * 2**20
_GPU_READERS = 8


class Stored(NamedTuple):
    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: torch.dtype | None


def read_index(files: list[Path]) -> dict[str, Stored]:
    index = {}
    for path in files:
        with path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            if not 0 < size < path.stat().st_size:
                raise ValueError(f"{path} is not a safetensors file")
            header = json.loads(file.read(size))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            start, end = (8 + size + offset for offset in entry["data_offsets"])
            if end > path.stat().st_size:
                raise ValueError(f"{path} is cut short: it ends before tensor {name} does")
            index[name] = Stored(path, start, tuple(entry["shape"]), _DTYPES.get(entry["dtype"]))
    return index


def copy_all(pairs: list[tuple[Stored, torch.Tensor]]) -> None:
    pieces = []
    for stored, target in pairs:
        assert stored.dtype is not None
        for i, part in enumerate(target.detach().view(-1).split(_PIECE_BYTES // stored.dtype.itemsize)):
            pieces.append((stored.path, stored.offset + i * _PIECE_BYTES, stored.dtype, part))
    on_gpu = pairs[0][1].is_cuda
    readers = _GPU_READERS if on_gpu else 1

    def read(first: int) -> None:
        buffer = torch.empty(_PIECE_BYTES, dtype=torch.uint8, pin_memory=on_gpu)
        for path, offset, dtype, part in pieces[first::readers]:
            staged = buffer[: part.numel() * dtype.itemsize]
            with path.open("rb", buffering=0) as file:
                if os.preadv(file.fileno(), [staged.numpy().data], offset) != len(staged):
                    raise OSError(f"short read from {path}")
            # A blocking copy, as the buffer is about to be refilled. Any cast happens on the device.
            part.copy_(staged.view(dtype).to(part.device))

    with ThreadPoolExecutor(readers) as pool:
        list(pool.map(read, range(readers)))
