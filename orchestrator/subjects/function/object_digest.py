"""The text that stands for an object in a digest: a notebook's function, a partial, a method, a setting."""

import inspect
import sys
import types
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial, partialmethod
from pathlib import Path, PurePath
from typing import Any

from orchestrator.plan.code import is_users

PLAIN = (bool, int, float, complex, str, bytes, range, PurePath, types.NoneType, types.EllipsisType)


def users_file(module: str | None) -> Path | None:
    """Return the file of an imported module, unless it is a library's or raysweep's."""
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    if isinstance(file, str) and file.endswith(".py") and is_users(file):
        return Path(file).resolve()
    return None


class Description:
    """Follows an object through the code that is defined in a notebook or in `sweep_file`.

    The user's other modules are collected in `modules`, since their files say what they do.
    """

    def __init__(self, value: Any, sweep_file: Path | None) -> None:
        self.modules: set[str] = set()
        self._sweep_file = sweep_file
        self._seen: dict[int, Any] = {}  # it holds the objects, so that no id is used twice
        self.parts = list(self._describe(value))

    def _describe(self, value: Any) -> Iterator[str]:
        if isinstance(value, Enum):
            yield f"{type(value).__name__}.{value.name}"
            yield from self._describe(value.value)
        elif isinstance(value, PLAIN):
            yield repr(value)
        elif isinstance(value, set | frozenset):
            yield from sorted("\0".join(Description(item, self._sweep_file).parts) for item in value)
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            yield f"<{type(value).__name__}"
            for part in self._parts_of(value):
                yield from self._describe(part)
            yield ">"

    def _is_inline(self, module: str | None) -> bool:
        file = users_file(module)
        if module == "__main__" or module not in sys.modules or (file and file == self._sweep_file):
            return True
        if file and module:
            self.modules.add(module)
        return False

    def _parts_of(self, value: Any) -> list[Any]:
        if isinstance(value, types.CodeType):
            return [value.co_code, *value.co_names, *value.co_consts]
        if isinstance(value, types.FunctionType):
            return self._of_function(value)
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, types.ModuleType):
            self._is_inline(value.__name__)
            return [value.__name__]
        if isinstance(value, partial | partialmethod):
            return [value.func, value.args, value.keywords]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, type):
            return self._of_class(value)
        if isinstance(value, dict):
            return [*value, *value.values()]
        return list(value) if isinstance(value, list | tuple) else self._of_instance(value)

    def _of_function(self, function: types.FunctionType) -> list[Any]:
        module = function.__globals__.get("__name__")  # a wrapper borrows the __module__ of what it wraps
        wrapped = getattr(function, "__wrapped__", None)
        if self._is_inline(module):
            code = function.__code__
            used = [function.__globals__.get(name) for name in global_names(code)]
            self.modules.update(name for name in global_names(code) if name not in function.__globals__)
            return [code, function.__defaults__, function.__kwdefaults__, *used, *enclosed(function)]
        return [function.__qualname__, wrapped, *(enclosed(function) if users_file(module) else ())]

    def _of_class(self, kind: type) -> list[Any]:
        if not self._is_inline(kind.__module__):
            return [kind.__qualname__]
        members = {
            name: member
            for name, member in vars(kind).items()
            if inspect.isfunction(member) or not name.startswith(("__", "_abc_"))
        }
        return [*kind.__bases__, members]

    def _of_instance(self, value: Any) -> list[Any]:
        kind = type(value)
        state: Mapping[str, Any] = getattr(value, "__dict__", {})
        if self._is_inline(kind.__module__) or users_file(kind.__module__):
            slots = [getattr(value, name, None) for name in getattr(kind, "__slots__", ())]
            return [kind, dict(state), *slots]
        if kind.__name__ in ("Namespace", "SimpleNamespace"):
            return [dict(state)]
        if kind.__name__ in ("dtype", "device") or hasattr(kind, "extra_repr"):  # a torch or Paddle layer
            return [repr(value)]
        if hasattr(kind, "shape") and hasattr(kind, "dtype"):  # random inputs differ at every start
            return [str(value.shape), str(value.dtype)]
        # functools.cache keeps the function in __wrapped__, and Triton in fn.
        return [getattr(value, "__name__", None), state.get("__wrapped__"), state.get("fn")]


def global_names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from global_names(inner)


def enclosed(function: types.FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable has no value yet
            values.append(cell.cell_contents)
    return values
