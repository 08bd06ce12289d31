"""Importing the task, and giving it its arguments in the types that it names."""

import base64
import importlib
import importlib.util
import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from pathlib import Path, PurePath
from types import ModuleType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from orchestrator.measure import seeding
from orchestrator.model.task import annotations
from orchestrator.trial import driver_state

# True while a worker imports a sweep file, which must not start the sweep again.
importing = False
# In a trial, where the user's files are: their own folder, or a worker's copy of it.
home: str | None = None
SPARE_NAME = "__sweep__"


def import_file(file: Path) -> ModuleType:
    """Run a file as a module under its own name, or under a spare one if that is taken."""
    for name in (file.stem, SPARE_NAME):
        if getattr(sys.modules.get(name), "__file__", None) == str(file):
            return sys.modules[name]
    name = SPARE_NAME if is_taken(file) else file.stem
    module = ModuleType(name)
    module.__file__ = str(file)
    sys.modules[name] = module
    # Compiled here, because cached bytecode misses an edit made within the same second.
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    return module


def is_taken(file: Path) -> bool:
    """Return whether importing the file's name would not, or must not, give this file."""
    return "." in file.stem or file.suffix != ".py" or file.stem in sys.modules


def publish_spare(folder: str) -> None:
    """Make the module with the spare name importable from `folder`, for processes that a task spawns."""
    if module := sys.modules.get(SPARE_NAME):
        code = f"__file__ = {module.__file__!r}\n"
        code += "exec(compile(__import__('pathlib').Path(__file__).read_bytes(), __file__, 'exec'))\n"
        Path(folder, f"{SPARE_NAME}.py").write_text(code, encoding="utf-8")


def load(setup: dict[str, Any]) -> dict[str, Callable[..., Any]]:
    """Import the heavy modules, and find the functions "task" and "prepare"."""
    global importing, home
    sys.path[:0] = setup["path"]
    home = setup["path"][0]
    seeding.seed(seeding.IMPORT_SEED)
    sys.argv = setup["argv"] or sys.argv
    importing = True
    try:
        functions = {role: find(setup[role], setup["path"]) for role in ("task", "prepare") if setup[role]}
        for module in setup["preload"]:
            importlib.import_module(module)
        if setup["settings"]:
            driver_state.apply(setup["settings"], functions["task"].__module__)
    finally:
        importing = False
    publish_spare(setup["engine"])
    if "triton" in sys.modules:
        prepare_triton()
    return functions


def prepare_triton() -> None:
    """Do once what Triton would do at each trial's first launch. Its versions differ in these names."""
    # Before it reads its cache, it hashes its own library of several hundred megabytes.
    for module, function in (("cache", "triton_key"), ("build", "platform_key")):
        with suppress(ImportError, AttributeError):
            getattr(importlib.import_module(f"triton.runtime.{module}"), function)()
    for module in ("experimental.gluon.nvidia.hopper", "tools.tensor_descriptor"):
        with suppress(ImportError):
            importlib.import_module(f"triton.{module}")


def find(reference: dict[str, str], path: list[str]) -> Callable[..., Any]:
    if "pickle" in reference:
        return pickle.loads(base64.b64decode(reference["pickle"]))
    if "module" in reference:
        return getattr(importlib.import_module(reference["module"]), reference["name"])
    file = next(file for folder in reversed(path) if (file := Path(folder, reference["file"])).exists())
    return getattr(import_file(file), reference["name"])


def arguments(function: Callable[..., Any], config: dict[str, Any]) -> dict[str, Any]:
    types = annotations(function)
    return {axis: revive(value, types.get(axis)) for axis, value in config.items()}


def revive(value: Any, annotation: Any) -> Any:
    """Undo what JSON did to tuples, paths and enums."""
    origin, inner = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        return revive(value, inner[0])
    if origin is Literal:
        return next((option for option in inner if isinstance(option, Enum) and option.value == value), value)
    if origin in (Union, UnionType):
        for option in inner if type(value) not in inner else ():
            with suppress(ValueError):
                if (revived := revive(value, option)) is not value:
                    return revived
    elif inspect.isclass(origin) and value is not None:
        if issubclass(origin, Enum) or (issubclass(origin, PurePath) and isinstance(value, str)):
            return origin(value)
        if isinstance(value, list) and origin in (list, tuple):
            each = (
                inner
                if len(inner) == len(value) and ... not in inner
                else (inner or (None,))[:1] * len(value)
            )
            return origin(map(revive, value, each))
        if isinstance(value, dict) and len(inner) == 2:
            return {key: revive(item, inner[1]) for key, item in value.items()}
    return value
