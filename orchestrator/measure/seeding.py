"""Seeding the random generators of Python, numpy, torch and Paddle, whenever they are imported."""

import random
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

SEEDERS = {"numpy.random": "seed", "torch": "manual_seed", "paddle": "seed"}
# While the task is imported. What its module draws must be the same in every launcher.
IMPORT_SEED = 1


class LateSeeder:
    """An import hook that seeds a library as soon as it has been imported."""

    def __init__(self) -> None:
        self.value = IMPORT_SEED
        self.actions: dict[str, Callable[[], None]] = {}  # what else is to follow a library's import

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in SEEDERS:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target)
            if spec:
                if spec.loader:
                    self._seed_after(spec.loader)
                return spec
        return None

    def _seed_after(self, loader: Any) -> None:
        execute = loader.exec_module

        def execute_and_seed(module: ModuleType) -> None:
            execute(module)
            if module.__name__ in SEEDERS:  # one loader may serve many modules
                seed_library(module.__name__, self.value)
            if action := self.actions.pop(module.__name__, None):
                action()

        loader.exec_module = execute_and_seed


late_seeder = LateSeeder()


def seed(value: int) -> None:
    """Seed every generator now, and those of libraries that are imported later."""
    random.seed(value)
    for name in SEEDERS:
        seed_library(name, value)
    late_seeder.value = value
    if late_seeder not in sys.meta_path:
        sys.meta_path.insert(0, late_seeder)


def seed_inputs(value: int, on_gpu: bool) -> None:
    """Seed CuPy's generator too. That opens the GPU, so a trial's start does not do it."""
    seed(value)
    if on_gpu and (cupy := sys.modules.get("cupy")):
        cupy.random.seed(value)


def when_imported(name: str, action: Callable[[], None]) -> None:
    """Call `action` as soon as one of the seeded libraries has been imported, which may be now."""
    if name in sys.modules:
        action()
    else:
        late_seeder.actions[name] = action


def seed_library(name: str, value: int) -> None:
    if seeder := getattr(sys.modules.get(name), SEEDERS[name], None):
        seeder(value)
