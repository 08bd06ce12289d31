"""The chart library, as a script for the page."""

import os
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from orchestrator.store.folder import replacing

VEGA_LITE = "6.4"


@cache
def script() -> str:
    """Vega and Vega-Lite. Bundling them takes longer than the rest of a small report, so it is kept."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    kept = home / "raysweep" / f"vega-lite-{VEGA_LITE}-{version('vl-convert-python')}.js"
    with suppress(OSError):
        return kept.read_text("utf-8")

    import vl_convert

    bundle = vl_convert.javascript_bundle(vl_version=VEGA_LITE)  # type: ignore[call-arg]
    with suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        with replacing(kept, locked=False) as part:
            part.write_text(bundle, "utf-8")
    return bundle
