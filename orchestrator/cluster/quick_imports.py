"""Making the imports of Ray and Tune quick. They are most of a small sweep's time."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType

UNUSED_BY_SLOTS = ("pandas", "ray.data")  # two thirds of Tune's import


@contextmanager
def uncollected() -> Iterator[None]:
    """Pause the garbage collector, which finds nothing among new modules, and looks again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Hollow(ModuleType):
    """A module whose every name is an empty class, which is enough for an annotation."""

    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)
        return type(name, (), {})


class HollowImporter:
    def find_spec(self, name: str, *where: object) -> ModuleSpec | None:
        is_unused = any(f"{name}.".startswith(f"{unused}.") for unused in UNUSED_BY_SLOTS)
        return ModuleSpec(name, self, is_package=True) if is_unused else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return Hollow(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """There is nothing to run."""


def import_tune_for_a_slot() -> None:
    """In one of Ray's workers, import Tune without its tables. No code of the user's runs in a slot."""
    import ray

    if "ray.tune" in sys.modules or not ray.is_initialized():
        return
    if ray.get_runtime_context().worker.mode != ray.WORKER_MODE:
        return
    before, importer = set(sys.modules), HollowImporter()
    sys.meta_path.insert(0, importer)
    try:
        with uncollected():
            import ray.tune
    except Exception:  # this release needs more of them, so the usual import starts afresh
        for name in [name for name in sys.modules.keys() - before if name.startswith("ray.")]:
            del sys.modules[name]
    finally:
        sys.meta_path.remove(importer)
        for name in [name for name, module in sys.modules.items() if type(module) is Hollow]:
            del sys.modules[name]
