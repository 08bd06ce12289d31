"""The four pieces of work that are tuned."""

import importlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmarks.tuning import planted

EXAMPLE = Path(__file__).parents[2] / "examples" / "kernels"
sys.path.append(str(EXAMPLE))
example = importlib.import_module("tune")
Knobs = dict[str, Any]


@dataclass(frozen=True)
class Work:
    sweep: ModuleType  # with `KNOBS` and `inputs`
    module: str  # with the Triton function `kernel`, and a function of the module's name that launches it
    shapes: Sequence[str]
    fewer: Mapping[str, Sequence[int]] = field(default_factory=dict)  # values in place of the sweep's

    def configs(self) -> list[Knobs]:
        return [dict(knobs) for knobs in self.sweep.KNOBS.overridden(self.fewer)]

    def is_sound(self, knobs: Knobs) -> bool:
        return self.sweep is not planted or not planted.fault_of(knobs)

    def arguments(self) -> list[str]:
        """Return those of `raysweep run`. Torch's function cannot win, as the peer does not have it."""
        axes = [
            f"{axis}={','.join(map(str, own))}" for axis, own in {"shape": self.shapes, **self.fewer}.items()
        ]
        return [str(self.sweep.__file__), *axes, "--where", "impl==triton"]


SQUARE = ["4096x4096x4096"]
FEW = {"BM": [64, 128, 256], "BN": [128, 256], "BK": [64, 128], "GROUP": [8], "num_stages": [3, 4]}
WORK = {
    "few": Work(example, "matmul", SQUARE, FEW),
    "one-shape": Work(example, "matmul", SQUARE),
    "four-shapes": Work(example, "matmul", [config["shape"] for config in example.SHAPES]),
    "planted": Work(planted, "benchmarks.tuning.attention", [next(iter(planted.sweep.grid))["shape"]]),
}
