"""An output on disk: a file with the bytes of all its leaves, and one that describes them."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

PYTHON = "python"  # the library of plain numbers, and of lists of them
TEXT, BYTES, CONSTANT = "text", "bytes", "constant"  # the dtypes of leaves that hold no numbers


@dataclass(frozen=True)
class Leaf:
    """One array, number or text in an output."""

    path: str  # such as "output['logits'][0]"
    library: str
    dtype: str
    shape: list[int]
    offset: int  # in bytes
    size: int

    @property
    def is_numeric(self) -> bool:
        return self.dtype not in (TEXT, BYTES, CONSTANT)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def layout(self) -> str:
        return f"{self.dtype}{self.shape or ''}"

    def place(self, index: int) -> str:
        """Return the name of the value at a flat index, such as "output[3, 5]"."""
        position: list[int] = []
        for length in reversed(self.shape):
            index, rest = divmod(index, length)
            position.insert(0, rest)
        return f"{self.path}{position or ''}"


@dataclass(frozen=True)
class Manifest:
    leaves: list[Leaf]
    nest: Any  # a leaf's position, or a pair of a container's kind and its (key, nest) pairs
    rtol: float | None
    atol: float | None


@dataclass(frozen=True)
class Saved:
    """The files of one output."""

    stem: str

    @property
    def data(self) -> Path:
        return Path(f"{self.stem}.bin")

    @property
    def check(self) -> Path:
        """The task's own test, pickled. It exists only if there is one."""
        return Path(f"{self.stem}.pickle")

    @property
    def has_parts(self) -> bool:
        """Whether it is of timed calls. Then `data` describes them, and each of their values is a part."""
        return not Path(f"{self.stem}.json").exists()

    def part(self, name: str) -> "Saved":
        return Saved(f"{self.stem}-{name}")

    def write_manifest(self, manifest: Manifest) -> None:
        Path(f"{self.stem}.json").write_text(json.dumps(asdict(manifest)))

    def read_manifest(self) -> Manifest:
        found = json.loads(Path(f"{self.stem}.json").read_text())
        return Manifest(**found | {"leaves": [Leaf(**leaf) for leaf in found["leaves"]]})

    def read(self, leaf: Leaf, start: int = 0, size: int | None = None) -> bytearray:
        """Return a leaf's bytes, or up to `size` of them from `start` on."""
        left = max(0, leaf.size - start)
        found = bytearray(left if size is None else min(size, left))
        with self.data.open("rb") as file:
            file.seek(leaf.offset + start)
            if file.readinto(found) != len(found):
                raise OSError(f"{self.data} is cut short")
        return found
