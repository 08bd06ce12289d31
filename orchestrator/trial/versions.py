"""The versions of the libraries that a trial has imported."""

import os
import platform
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from orchestrator.model.columns import CUDA_BUILDS
from orchestrator.version import VERSION


@cache
def installed() -> dict[str, str]:
    """Versions by top-level module, from folder names: importlib.metadata takes a second for the same."""
    found = {}
    for folder in reversed(sys.path):
        for info in Path(folder).glob("*.dist-info") if os.path.isdir(folder) else ():
            name, _, version = info.stem.partition("-")
            found[name.lower()] = version
            with suppress(OSError):
                found |= dict.fromkeys((info / "top_level.txt").read_text().split(), version)
    return found | {"python": platform.python_version(), "raysweep": VERSION}


def imported() -> dict[str, str]:
    known = installed()
    found = {"python": known["python"], "raysweep": VERSION}
    for name, module in list(sys.modules.items()):
        if "." in name or name.startswith("_") or name in sys.stdlib_module_names:
            continue
        version = known.get(name) or getattr(module, "__dict__", {}).get("__version__")
        if isinstance(version, str):
            found[name] = version
    for name, (module_name, attribute) in CUDA_BUILDS.items():
        version = getattr(sys.modules.get(module_name), attribute, None)
        if isinstance(version, str) and version[:1].isdigit():  # without CUDA, Paddle has "False"
            found[name] = version
    return dict(sorted(found.items()))
