"""The user's own classes, named as `package.module:Class` or `path/to/file.py:Class`."""

import functools
import importlib.util
import pkgutil
import re
import sys
from pathlib import Path
from typing import Any


def is_import_path(name: str) -> bool:
    return re.fullmatch(r"(.+\.py:|[\w.]+[:.])[A-Za-z_]\w*", name) is not None


def anchored(name: str) -> str:
    """`name` with its file, if it has one, made absolute: trials need not run in this directory."""
    file, _, attribute = name.rpartition(":")
    return f"{absolute(file)}:{attribute}" if file.endswith(".py") else name


def absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


@functools.cache
def resolve(name: str) -> Any:
    file, _, attribute = name.rpartition(":")
    try:
        if not file.endswith(".py"):
            return pkgutil.resolve_name(name)
        spec = importlib.util.spec_from_file_location(f"_kv_plugin_{Path(file).stem}", file)
        assert spec and spec.loader
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return getattr(module, attribute)
    except (ImportError, AttributeError, OSError) as error:
        raise ValueError(f"cannot import {name}: {error}") from error
