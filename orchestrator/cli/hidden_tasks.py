"""Noticing that a user's own `tasks` module hides the studies' code, which lives under that name too.

raysweep's `tasks` and `tasks/common` have no `__init__.py`, so Python merges them with a user's folders of
those names. A `tasks.py`, a `tasks/__init__.py` or a module named like one of ours replaces ours instead.
"""

import importlib.util
from pathlib import Path

from orchestrator.errors import BadInput

_OURS = Path(__file__).resolve().parents[2] / "tasks"


def refuse_if_hidden(needed_by: str) -> None:
    """Raise a `BadInput` that names the user's file, if it takes the place of the studies' code."""
    hiding = _hiding_file("tasks", _OURS)
    if hiding is None:
        return
    remedy = "Rename it, or keep its folder out of the working directory and PYTHONPATH"
    if hiding.name == "__init__.py" and hiding.parent.name == "tasks":
        remedy = "Delete that file, and both will import; or rename its folder"
    raise BadInput(f"{needed_by} needs raysweep's own `tasks` package, but {hiding} hides it. {remedy}")


def is_ours(module: str | None) -> bool:
    """Whether `module` is, or is inside, one of the studies' packages."""
    top, *rest = (module or "").split(".")
    return top == "tasks" and bool(rest) and (_OURS / rest[0]).is_dir()


def _hiding_file(module: str, ours: Path) -> Path | None:
    """Return the foreign file that Python finds for `module`, or for a module in that merged folder."""
    spec = importlib.util.find_spec(module)
    if spec is None:
        return None
    if spec.origin is not None:
        found = Path(spec.origin).resolve()
        return None if found.is_relative_to(_OURS) else found
    for child in sorted(ours.glob("[a-z]*")):
        hiding = _hiding_file(f"{module}.{child.stem}", child)
        if hiding:
            return hiding
    return None
