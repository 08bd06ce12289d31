"""Making the imports of Ray and Tune quick. They are most of a small sweep's time."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.machinery import ModuleSpec
from traceback import walk_stack
from types import ModuleType

BLAS_THREADS = "OPENBLAS_NUM_THREADS"
TABLES = ("pandas", "ray.data")  # two thirds of Tune's import
# Ray imports the first three as it runs and ends, and the verdicts and the report need the others.
NEEDED_LATER = ("pydantic.v1", "starlette.datastructures", "ray.dag", "scipy.special", "jinja2")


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


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep a numpy that is imported meanwhile from starting a thread for each core, which spins at first."""
    is_set = BLAS_THREADS in os.environ
    os.environ.setdefault(BLAS_THREADS, "1")
    try:
        yield
    finally:
        if not is_set:  # trials inherit this process's variables
            del os.environ[BLAS_THREADS]


class Hollow(ModuleType):
    """A module whose every name is an empty class, which is enough for an annotation."""

    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)
        return type(name, (), {})


class HollowImporter:
    def find_spec(self, name: str, *where: object) -> ModuleSpec | None:
        is_unused = any(f"{name}.".startswith(f"{unused}.") for unused in TABLES)
        return ModuleSpec(name, self, is_package=True) if is_unused else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return Hollow(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """There is nothing to run."""


class NoPandasForArrow:
    """pyarrow imports pandas, if it can, when raysweep first makes an array. Any other importer gets it."""

    def find_spec(self, name: str, *where: object) -> None:
        if name != "pandas":
            return
        callers = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe(1)))
        importer = next((one for one in callers if not one.startswith(("importlib", "_frozen_"))), "")
        if importer.startswith(("orchestrator.", "pyarrow.")):
            raise ModuleNotFoundError("this command runs without pandas", name=name)


def do_without_tables() -> None:
    """Keep pandas and Ray Data out of this process, which must run no code of the user's."""
    sys.meta_path.insert(0, NoPandasForArrow())


def import_tune() -> None:
    """Import Tune, and leave out its tables where no code of the user's can miss them."""
    import ray

    if "ray.tune" in sys.modules:
        return
    is_slot = ray.is_initialized() and ray.get_runtime_context().worker.mode == ray.WORKER_MODE
    if is_slot or any(isinstance(finder, NoPandasForArrow) for finder in sys.meta_path):
        import_hollow_tune()
    import_module("ray.tune")


def import_ahead() -> None:
    """Import what the driver will need, while it has to wait anyway."""
    import_tune()
    for name in NEEDED_LATER:
        with suppress(ImportError):  # whoever needs it meets the fault again
            import_module(name)


def import_hollow_tune() -> None:
    """Import Tune with empty modules for its tables, if this release of Ray allows that."""
    before, importer = set(sys.modules), HollowImporter()
    sys.meta_path.insert(0, importer)
    try:
        with uncollected(), one_blas_thread():
            import_module("ray.tune")
            gc.freeze()  # or the next collection would look through all of it
    except Exception:  # this release needs more of them, so the usual import starts afresh
        for name in [name for name in sys.modules.keys() - before if name.startswith("ray.")]:
            del sys.modules[name]
    finally:
        sys.meta_path.remove(importer)
        for name in [name for name, module in sys.modules.items() if type(module) is Hollow]:
            del sys.modules[name]
