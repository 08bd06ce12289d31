"""Points to file_mounts when a script that `ray submit` ran cannot import a module.

That happens before any of raysweep is imported, so scripts/setup-node has Python load this file at start.
"""

import sys
from types import TracebackType

_usual = sys.excepthook


def explain(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    _usual(kind, error, traceback)
    if isinstance(error, ModuleNotFoundError):
        from orchestrator.cluster.launched import missing_module_hint

        if hint := missing_module_hint(str(error)):
            print(hint, file=sys.stderr)


sys.excepthook = explain
