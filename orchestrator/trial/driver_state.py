"""Giving a worker's import the settings that the driver changed after its own."""

import base64
import io
import pickle
import sys
from typing import Any


class Unpickler(pickle.Unpickler):
    """Finds the classes of the driver's `__main__` in the module that the worker made of that file."""

    main = "__main__"

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(self.main if module == "__main__" else module, name)


def apply(settings: list[dict[str, Any]], task_module: str) -> None:
    """Set each value. In a setting, the module `__main__` stands for the task's."""
    for setting in settings:
        unpickler = Unpickler(io.BytesIO(base64.b64decode(setting["pickle"])))
        unpickler.main = task_module
        name = task_module if setting["module"] == "__main__" else setting["module"]
        __import__(name)
        owner: Any = sys.modules[name]
        *way, last = setting["path"]
        for step in way:
            owner = getattr(owner, step)
        value: Any = unpickler.load()
        old = getattr(owner, last, None)
        is_same_kind = type(old) is type(value)
        if is_same_kind and isinstance(old, dict | set):  # in place: others have imported it
            old.clear()
            old.update(value)
        elif is_same_kind and isinstance(old, list):
            old[:] = value
        else:
            setattr(owner, last, value)
