"""Finding the user's code behind `python -m NAME`, without importing it."""

from importlib.util import find_spec
from pathlib import Path

from orchestrator.plan import imports
from orchestrator.plan.object_digest import is_users


def beside(name: str, home: Path) -> set[Path]:
    """Return the files in `home` that running the module reaches."""
    return imports.closure([f"{name}.__main__"], home)


def elsewhere(name: str) -> set[Path]:
    """Return those of its own package, if the driver can import it from a folder of the user's.

    That is so after `pip install -e`, or through PYTHONPATH.
    """
    top = name.partition(".")[0]
    roots = [Path(place).parent for place in places(top) if is_users(place)]
    return {file for root in roots for file in imports.closure([f"{name}.__main__"], root, within=top)}


def places(top: str) -> list[str]:
    """Return the folders of a top-level package, or the file of a module."""
    try:
        spec = find_spec(top)
    except ValueError:  # an empty name, or a module that was made in memory
        return []
    if spec is None:
        return []
    if spec.submodule_search_locations:
        return list(spec.submodule_search_locations)
    return [spec.origin] if spec.origin and spec.has_location else []
