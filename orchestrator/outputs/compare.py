"""The way into a comparison. The slot runs it in a process of its own."""

import sys
from typing import Any

from orchestrator.outputs.calls import compare_calls
from orchestrator.outputs.comparing import by_own_test, by_tolerance
from orchestrator.outputs.saved import Saved


def compare(name: str, ours: str, theirs: str, libraries: str | None = None) -> dict[str, Any]:
    """Return under "difference" how the output at the stem `ours` differs, or None if it agrees.

    `libraries` holds the slot's cloudpickle, for an interpreter that has none.
    Raise `Unsupported` if the task's own test says that the two cannot be compared.
    """
    if libraries:
        sys.path.append(libraries)
    variant, baseline = Saved(ours), Saved(theirs)
    if variant.has_parts:
        return compare_calls(variant, baseline)
    if variant.check.exists():
        return {"difference": by_own_test(variant.check, name, variant, baseline)}
    return {"difference": by_tolerance(variant, baseline)}
