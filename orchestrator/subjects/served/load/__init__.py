"""The load client for the OpenAI chat and completions protocols. Importing this loads no HTTP library."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from orchestrator.model.serving import METRICS, UNITS
from orchestrator.subjects.served.load.settings import Load

if TYPE_CHECKING:
    from orchestrator.model.constraint import Constraint

__all__ = ["METRICS", "UNITS", "Load", "run_load"]


def run_load(
    load: Load,
    port: int,
    seed: int,
    require: Constraint | None = None,
    reset: Callable[[], object] | None = None,
) -> dict[str, float | None]:
    """Run a filled load against 127.0.0.1:`port`, record its requests, and return its metrics.

    `seed` fixes the prompts and the arrivals. `reset` is called between the loads of a search.
    """
    from orchestrator.subjects.served.load.run import run

    return run(load, port, seed, require, reset)
