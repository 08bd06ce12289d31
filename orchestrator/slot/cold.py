"""Empty compiler caches for each trial. They are in its launcher's folder, so no user's cache is touched."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.model.compile_caches import DEFAULTS, FLASHINFER, JAX, chosen, usual


def variables(scratch: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that move every cache into a launcher's `scratch` folder. JAX's stays off."""
    moved = {name: str(scratch / "caches" / name) for name in DEFAULTS if name != JAX or env.get(JAX)}
    downloads = os.path.join((usual(env) | chosen(env, ""))[FLASHINFER], "cubins")
    # Inductor keeps its precompiled headers under TMPDIR, wherever its cache is.
    return moved | {
        "TMPDIR": str(scratch / "tmp"),
        "FLASHINFER_CUBIN_DIR": env.get("FLASHINFER_CUBIN_DIR", downloads),
    }


def empty(scratch: Path) -> None:
    """Empty the caches of `variables`. They keep their paths, which libraries read at their import."""
    for folder in (scratch / "caches", *scratch.glob("tmp/torchinductor_*")):
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)
    for folder in (scratch / "tmp", *(scratch / "caches" / name for name in DEFAULTS)):
        folder.mkdir(parents=True, exist_ok=True)
