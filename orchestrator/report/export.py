"""The chart library: as a script for the page, and to write PNG and SVG files without a browser."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from orchestrator.report.charts.common import Spec
from orchestrator.report.figures import Figure, Picture
from orchestrator.store.folder import replacing

PNG_SCALE = 2
VEGA_LITE = "6.4"


def named(figures: Sequence[Figure]) -> dict[str, Picture]:
    """Every picture under a file name of its own, in the page's order."""
    found: dict[str, Picture] = {}
    for figure in figures:
        for picture in figure.pictures:
            words = re.findall("[a-z0-9_]+", f"{figure.title} {picture.label}".lower())
            name = stem = "-".join(words)[:120] or "plot"
            copies = 1
            while name in found:
                name = f"{stem}-{(copies := copies + 1)}"
            found[name] = picture
    return found


def svg(spec: Spec) -> str:
    import vl_convert

    return vl_convert.vegalite_to_svg(spec, vl_version=VEGA_LITE, allowed_base_urls=[])


def write(figures: Sequence[Figure], folder: Path, formats: Sequence[str]) -> Iterator[Path]:
    """Yields each file once it is written."""
    if not formats:
        return
    import vl_convert

    folder.mkdir(exist_ok=True)
    for name, picture in named(figures).items():
        text = svg(picture.spec | {"title": picture.heading})
        for kind in dict.fromkeys(formats):
            path = folder / f"{name}.{kind}"
            path.write_bytes(text.encode() if kind == "svg" else vl_convert.svg_to_png(text, scale=PNG_SCALE))
            yield path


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
