"""Writers for a timed call's arguments and result, which may be huge and may hold anything."""

import dataclasses
import math
import sys
from functools import cache
from pathlib import Path
from typing import IO, Any

from orchestrator.outputs import arrays
from orchestrator.outputs.calls import CHECKED
from orchestrator.outputs.writing import Writer

SAMPLED = 256  # values of an array
LARGEST_WHOLE = 2**24  # values. Of a larger array, each checked call keeps another part
# Reading an object of these packages starts no work that its maker could have put off.
EAGER = {*arrays.LIBRARIES, *sys.stdlib_module_names, "pandas", "polars", "pyarrow"}
HEAP_TYPE = 1 << 9  # in a class's flags, unless it is built into Python or an extension


class PartWriter(Writer):
    """Of a huge array it writes every eighth slice from `part` on, so that eight calls cover all values."""

    def __init__(self, file: IO[bytes] | None, part: int | None = None) -> None:
        super().__init__(file)
        self._part = part
        self.is_partial = False

    def _add_array(self, value: Any, library: str, path: str) -> Any:
        shape = list(value.shape)
        if self._part is not None and math.prod(shape) > LARGEST_WHOLE and max(shape) >= CHECKED:
            axis, self.is_partial = shape.index(max(shape)), True
            value = value[(*[slice(None)] * axis, slice(self._part, None, CHECKED))]
            path += f"[{':, ' * axis}{self._part}::{CHECKED}]"
        return super()._add_array(value, library, path)


class ResultWriter(PartWriter):
    """Writes what futures and generators gave in their place, and notes the classes that may be lazy."""

    def __init__(self, file: IO[bytes] | None, part: int | None, finished: dict[int, Any]) -> None:
        super().__init__(file, part)
        self._finished = finished
        self.classes: dict[str, str] = {}
        self.ids: set[int] = set()  # of all that is in it

    def add(self, value: Any, path: str) -> Any:
        if (outcome := self._finished.get(id(value), value)) is not value:
            return self.add(outcome, path)
        self.ids.add(id(value))
        if may_be_lazy(type(value)):
            self.classes[path] = type(value).__name__
        return super().add(value, path)


def may_be_lazy(kind: type) -> bool:
    if not kind.__flags__ & HEAP_TYPE or dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
        return False
    is_where_it_says = getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind
    return not is_where_it_says or kind.__module__.partition(".")[0] not in EAGER


class ArgumentWriter(PartWriter):
    """Passes over what holds no values that it can read, such as a model, a stream or a donated array."""

    def add(self, value: Any, path: str) -> Any:
        is_unreadable = (
            callable(value)
            or (isinstance(value, Path) and not value.is_file())
            or (arrays.library_of(value) == "jax" and value.is_deleted())
            or (arrays.library_of(value) == "torch" and str(value.layout) != "torch.strided")
        )
        return super().add(None if is_unreadable else value, path)

    def _add_unknown(self, value: Any, path: str) -> Any:
        return self.add(None, path)


class SampleWriter(ArgumentWriter):
    """Writes a few values of each array, from its last to its first."""

    def _add_array(self, value: Any, library: str, path: str) -> Any:
        count = math.prod(value.shape)
        step = count // SAMPLED | 1  # odd, or it would often stay in one column
        sample = value.reshape([-1])[(count - 1) % step :: step] if count else value
        return super()._add_array(sample, library, f"{path} of shape {list(value.shape)}")


class FingerprintWriter(ArgumentWriter):
    """Only its digest is of use. A tensor on a GPU is digested there, which is a hundred times as fast."""

    on_gpu = False

    def _add_array(self, value: Any, library: str, path: str) -> Any:
        if library != "torch" or not value.is_cuda or value.numel() <= SAMPLED:
            return super()._add_array(value, library, path)
        self.on_gpu, torch = True, sys.modules["torch"]
        words = {1: torch.uint8, 2: torch.int16}.get(value.element_size(), torch.int32)
        sums = []
        for index in arrays.slices(value.shape):
            piece = value[index].detach().resolve_conj().contiguous().view(-1).view(words)
            sums += [(part * weights(part.device)[: len(part)]).sum() for part in piece.split(arrays.PIECE)]
        return self.add(torch.stack(sums).tolist(), f"{path} {value.dtype} {list(value.shape)}")


@cache
def weights(device: Any) -> Any:
    """Return odd 64-bit numbers, the same in every process. A sum weighted by them changes with any term."""
    torch = sys.modules["torch"]
    generator = torch.Generator().manual_seed(0)
    return (torch.randint(2**62, [arrays.PIECE], generator=generator, device="cpu") | 1).to(device)
